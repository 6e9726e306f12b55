package rollout

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// However instances take their time, and whenever the roll-out is turned back, no number that had a healthy instance is
// left without one, no more than a step are extra, and it comes to one version.
func TestStrengthIsKept(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		goal, places := Goal{Stable: 1, Target: 2, Step: 1 + random.IntN(3)}, make([]Place, 1+random.IntN(8))
		for i := range places {
			places[i] = Place{Wanted: true, Instances: []Instance{{Version: 1, Healthy: true}}}
		}
		turnAt := random.IntN(60)
		for round := range 400 {
			if round == turnAt {
				goal.Target = goal.Stable
			}
			moves, whole := goal.Plan(places)
			if whole {
				goal.Stable = goal.Target
			}
			extra := 0
			for i, move := range moves {
				p := &places[i]
				for _, j := range move.Withdraw {
					p.Instances[j].Withdrawn = true
				}
				if move.Start != 0 {
					p.Instances = append(p.Instances, Instance{Version: move.Start})
				}
				if extra += len(p.all(func(Instance) bool { return true })) - 1; !p.has(func(n Instance) bool { return n.Healthy }) || extra > goal.Step {
					t.Fatalf("seed %d, round %d: %+v", seed, round, places)
				}
				if random.IntN(3) == 0 {
					p.Instances[len(p.Instances)-1].Healthy = true
					p.Instances = slices.DeleteFunc(p.Instances, func(n Instance) bool { return n.Withdrawn })
				}
			}
		}
		for _, p := range places {
			if len(p.Instances) != 1 || p.Instances[0].Version != goal.Target {
				t.Fatalf("seed %d ended as %+v", seed, places)
			}
		}
	}
}
