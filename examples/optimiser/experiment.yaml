# Build the program here with `go build`, then: skep submit -f experiment.yaml
name: tour
ship: [optimiser]
repeat: 2
in_order: true
steps:
  search:
    array: 1-6
    command: [./optimiser, search, "{}"]
    checkpoint_every: 1s
    collect: tour.json
  choose:
    after: search
    command: [./optimiser, choose]
    collect: tour.json
