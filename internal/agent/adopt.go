package agent

import (
	"bufio"
	"errors"
	"math"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spool"
)

// adopt takes over what earlier agents left, before anything is reported.
func (a *agent) adopt() (err error) {
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return err
	}
	// Since the machine started, a share that has no spool here never began. After a reboot, spools may
	// be missing or cut short, so anything that was ordered may have.
	a.boot, err = process.Boot()
	if noted, _ := os.ReadFile(a.bootFile()); err != nil || string(noted) != a.boot {
		a.applied = math.MaxInt64
	}
	for _, id := range runnerIDs(a.dir) {
		// It may be of an older version, or in a cgroup that is no longer this agent's, so it gets no other share.
		r := &handle{id: id, record: readRecord(a.dir, id, a.boot), spent: true}
		if r.spool, err = os.Open(filepath.Join(a.dir, id+spoolSuffix)); err != nil {
			return err
		}
		a.runners[r] = true
		if !a.adoptLive(r) {
			r.believe(lastShare(r.spool))
			a.bury(r, false)
		}
		if r.holding != nil {
			a.byShare[r.holding.GetShare()], r.premises.folder = r, r.record.GetFolder()
			a.adoptCopies(r)
		}
	}
	return nil
}

// believe takes a runner's word for how far its share has got, if that is the share that it was given.
func (r *handle) believe(claimed *api.Holding) {
	if given := r.record.GetHolding(); given != nil && claimed.GetShare() == given.GetShare() {
		r.holding = proto.CloneOf(given)
		r.holding.LastBatch, r.holding.TimeLimitNs, r.holding.Frozen = claimed.GetLastBatch(), claimed.GetTimeLimitNs(), claimed.GetFrozen()
	}
}

// adoptCopies goes on with the folder that a worker of another account reads its calls' files from.
func (a *agent) adoptCopies(r *handle) {
	if dir := filepath.Join(r.premises.folder, copiesPart); r.premises.folder != "" && home.Exists(dir) {
		r.premises.copies = a.cache.Copies(dir, int(r.record.GetUid()))
	}
}

// adoptionPatience is how long a runner has to greet a new agent.
const adoptionPatience = 10 * time.Second

func (a *agent) adoptLive(r *handle) bool {
	p, ok := process.Find(r.pid())
	if !ok || !p.Is(processOf(r.record)) {
		return false
	}
	r.wake(p.Stopped) // a task may have stopped it
	conn, err := home.Dial(filepath.Join(a.dir, r.id+socketSuffix))
	if err != nil {
		return false
	}
	reader, status := bufio.NewReader(conn), &api.RunnerStatus{}
	err = errors.Join(conn.SetDeadline(time.Now().Add(adoptionPatience)), statusFormat.UnmarshalFrom(reader, status), conn.SetDeadline(time.Time{}))
	if err != nil {
		_ = conn.Close()
		return false
	}
	r.believe(status.GetHolding())
	r.update(status)
	stored := max(status.GetStored(), 0)
	r.told, r.stored, r.sent = stored, stored, stored
	a.connect(r, conn, reader)
	if r.holding == nil {
		r.stop()
	}
	return true
}

// lastShare reads from a dead runner's spool which share it had.
func lastShare(file *os.File) (holding *api.Holding) {
	for offset := int64(0); ; {
		events, next, _ := spool.Read(file, offset, math.MaxInt64, maxReportBytes) // what cannot be read counts as lost
		if len(events) == 0 {
			return holding
		}
		for _, event := range events {
			if opened := event.GetOpened(); opened != nil {
				// Which batches reached it is not known, so any may have.
				holding, opened.LastBatch = opened, math.MaxInt64
			}
		}
		offset = next
	}
}

func (a *agent) bootFile() string { return filepath.Join(a.dir, "boot") }

// noteBoot records that the server has been told of this start of the machine. If that is not known, every
// start of the agent counts as a reboot, which is safe.
func (a *agent) noteBoot() error {
	if a.boot == "" {
		return nil
	}
	return home.WriteFile(a.bootFile(), []byte(a.boot))
}
