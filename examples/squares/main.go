// Squares runs a Go function on the cluster: go run ./examples/squares
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/skep/skep"
)

var square = skep.Register("square", func(_ context.Context, x int) (int, error) { return x * x, nil })

func main() {
	skep.Serve() // in a worker, this never returns
	ctx := context.Background()
	pool, err := skep.NewExecutor(ctx)
	if err != nil {
		log.Fatal(err)
	}
	squares, err := square.Map(ctx, pool, []int{1, 2, 3, 4})
	if err := errors.Join(err, pool.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(squares)
}
