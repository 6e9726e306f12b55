// Optimiser looks for a short tour of some cities by simulated annealing, as the steps of experiment.yaml. In each round
// several searches start from the best tour of the round before. A checkpoint holds the random generator too, so the
// answer is the same however often a search is moved.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/skep/skep"
)

const (
	cities = 300
	sweeps = 200
	moves  = 5000 // in each sweep
)

type tour []int

var places = func() (places [cities][2]float64) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range places {
		places[i] = [2]float64{random.Float64(), random.Float64()}
	}
	return places
}()

func (t tour) leg(i, j int) float64 {
	a, b := places[t[i%cities]], places[t[j%cities]]
	return math.Hypot(a[0]-b[0], a[1]-b[1])
}

func (t tour) length() (sum float64) {
	for i := range t {
		sum += t.leg(i, i+1)
	}
	return sum
}

// anneal turns random stretches of the tour round, and keeps each change that is better, or not much worse.
func (t tour) anneal(random *rand.Rand, heat float64) {
	for range moves {
		a, b := random.IntN(cities), random.IntN(cities)
		i, j := min(a, b), max(a, b)
		if gain := t.leg(i, i+1) + t.leg(j, j+1) - t.leg(i, j) - t.leg(i+1, j+1); i < j && random.Float64() < math.Exp(gain/heat) {
			slices.Reverse(t[i+1 : j+1])
		}
	}
}

// best returns the shortest of the tours among the task's inputs that match a pattern, or nil.
func best(pattern string) (tour, error) {
	files, err := filepath.Glob(filepath.Join(os.Getenv("SKEP_INPUTS"), pattern, "tour.json"))
	tours := make([]tour, len(files))
	for i, file := range files {
		data, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, json.Unmarshal(data, &tours[i]))
	}
	if err != nil || len(tours) == 0 {
		return nil, err
	}
	return slices.MinFunc(tours, func(a, b tour) int { return cmp.Compare(a.length(), b.length()) }), nil
}

type state struct {
	Sweep  int
	Tour   tour
	Random []byte
}

func search(ctx context.Context, seed uint64) (tour, error) {
	round, _ := strconv.ParseUint(os.Getenv("SKEP_ROUND"), 10, 64)
	rest, _ := time.ParseDuration(os.Getenv("REST")) // between sweeps, to leave time for watching
	source := rand.NewPCG(round, seed)
	start, err := best("previous/choose")
	if err != nil {
		return nil, err
	} else if start == nil {
		start = rand.New(source).Perm(cities)
	}
	s, err := skep.Restore(ctx, state{Tour: start})
	if err == nil && s.Random != nil {
		fmt.Fprintln(os.Stderr, "resuming at sweep", s.Sweep)
		err = source.UnmarshalBinary(s.Random)
	}
	for ; s.Sweep < sweeps && err == nil; time.Sleep(rest) {
		s.Tour.anneal(rand.New(source), 0.05/float64(round+1)*math.Pow(0.98, float64(s.Sweep)))
		s.Sweep++
		skep.Progress(ctx, float64(s.Sweep)/sweeps, fmt.Sprintf("length %.3f", s.Tour.length()))
		if skep.Stopping() {
			s.Random, _ = source.MarshalBinary() // it cannot fail
			err = skep.Save(ctx, s)
		}
	}
	return s.Tour, err
}

func run(args []string) (found tour, err error) {
	if len(args) == 2 && args[0] == "search" {
		seed, err := strconv.ParseUint(args[1], 10, 64)
		if err != nil {
			return nil, err
		}
		return search(context.Background(), seed)
	} else if len(args) == 1 && args[0] == "choose" {
		if found, err = best("search/*"); found != nil {
			fmt.Printf("round %s: %.6f\n", os.Getenv("SKEP_ROUND"), found.length())
		}
		return found, err
	}
	return nil, errors.New("usage: optimiser search SEED | choose")
}

func main() {
	found, err := run(os.Args[1:])
	if errors.Is(err, skep.ErrInterrupted) {
		return
	} else if err != nil {
		log.Fatal(err)
	}
	data, _ := json.Marshal(found) // numbers always can be
	if err := os.WriteFile("tour.json", data, 0o600); err != nil {
		log.Fatal(err)
	}
}
