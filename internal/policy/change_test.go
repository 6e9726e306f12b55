package policy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

const lab = `
{kind: pool, name: gpu, nodes: [n1], defaults: {mem_per_cpu: 1.5G, time: 90m}, max_time: 2d, overhead: {cpus: 0.1}}
---
{kind: project, name: lab, owner: alice, pools: [gpu], classes: [], guarantee: {gpus: 2}, quota: {cpus: 8, resources: {matlab: 1}}, end: 2030-06-30}
---
{kind: cluster, patience: 0s, resources: {matlab: 4}, limits: {allotment: {cpus: 0}}}`

func revise(p *Policy, yaml string) (*Policy, error) {
	declarations, err := spec.ReadDeclarations("-", strings.NewReader(yaml))
	if err != nil {
		return nil, err
	}
	revision, err := p.Revise(&api.ApplyRequest{Declarations: declarations}, true, 1)
	if err != nil {
		return nil, err
	}
	return revision.Policy, nil
}

func newLab(t *testing.T) *Policy {
	t.Helper()
	p, err := revise(New(nil, []*api.User{{Name: "alice"}}), lab)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhatIsPrintedReadsBackTheSame(t *testing.T) {
	p := newLab(t)
	var documents []string
	for _, d := range p.Declarations() {
		asJSON, err := json.Marshal(spec.Document(d))
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, strings.Join(spec.Lines(spec.Document(d)), "\n"), string(asJSON))
	}
	for _, document := range documents {
		again, err := revise(p, document)
		if err != nil || !slices.EqualFunc(p.Declarations(), again.Declarations(), func(a, b *api.Declaration) bool { return proto.Equal(a, b) }) {
			t.Errorf("%s changes something: %v", document, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	p := newLab(t)
	for yaml, want := range map[string]string{
		"{kind: queue, name: a}":             "queue",
		"{kind: pool}":                       "name",
		"{kind: pool, name: a, longest: 1h}": "longest",
		"{kind: pool, name: a, max_time: 5}": "max_time",
		"{kind: pool, name: a, nodes: [n1]}": "a node is in one pool",
		"{kind: pool, name: a, parent: b}\n---\n{kind: pool, name: b, parent: a}": "inside itself",
		"{kind: pool, name: a}\n---\n{kind: pool, name: a}":                       "twice",
		"{kind: class, name: a, policy: greedy}":                                  "fair, fixed or reserve",
		"{kind: class, name: a, defaults: {time: 2h}, max_time: 1h}":              "longer than its max_time",
		"{kind: project, name: a, members: [nobody]}":                             "nobody",
		"{kind: project, name: a, weight: -1}":                                    "weight",
		"{kind: project, name: a, parent: lab, pools: [default]}":                 "cannot hand it down",
		"{kind: project, name: a, parent: lab, classes: [urgent]}":                "cannot hand it down",
		"{kind: project, name: a, parent: lab, quota: {cpus: 9}}":                 "above that of project lab",
		"{kind: project, name: a, parent: lab, guarantee: {gpus: 3}}":             "more than its own",
		"{kind: project, name: a, parent: lab, end: 2030-07-01}":                  "ends after its parent",
	} {
		if _, err := revise(p, yaml); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v", yaml, err)
		}
	}
}
