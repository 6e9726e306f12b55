package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/skep/skep/api"
)

var errTooManyTasks = errors.New("a job may have at most 1,000,000,000 tasks")

// Tasks maps a job's positions, which count from 0, to the indexes and items that users see.
type Tasks struct {
	// Total counts the tasks. For an open job or a service, whoever knows must set it.
	Total int64
	// Columns names the values of each item of a table or grid.
	Columns []string
	// Width is how many listed values each task has, or 0 if its item follows from its position.
	Width int

	hasItems bool
	// fed is set if items go to a worker, and not into the command.
	fed        bool
	indexes    array
	axes       []axis
	ports      []*api.Port
	parameters map[string]string
}

// Item is one task's input.
type Item struct {
	Index int64
	// Text is the whole item.
	Text string
	// Values has an entry for each column.
	Values []string
	// Ports are those of its share, once it has one.
	Ports []int32
}

// NewTasks reads a job's source of items.
func NewTasks(job *api.JobSpec) (*Tasks, error) {
	t := &Tasks{Total: 1, Width: Width(job), ports: job.GetPorts(), parameters: job.GetParameters()}
	sources := 0
	if job.GetArray() != "" {
		sources++
		var err error
		if t.indexes, err = parseArray(job.GetArray()); err != nil {
			return nil, fmt.Errorf("--array: %w", err)
		}
		t.Total = t.indexes.count()
	}
	if job.GetRepeat() != 0 {
		sources++
		t.Total = job.GetRepeat()
	}
	if list := job.GetList(); list != nil {
		sources++
		t.Total, t.Columns = list.GetCount(), list.GetColumns()
	}
	if len(job.GetGrid()) > 0 {
		sources++
		if err := t.readGrid(job.GetGrid()); err != nil {
			return nil, fmt.Errorf("--grid: %w", err)
		}
	}
	if job.GetOpen() {
		sources++
		t.Total, t.indexes = 0, array{{first: 1, step: 1, count: maxNumber}}
	}
	switch {
	case job.GetService() != nil && sources > 0:
		return nil, errors.New("a service has instances, and no items")
	case job.GetService() != nil:
		t.Total, t.indexes = 0, array{{first: 1, step: 1, count: maxNumber}}
	case sources > 1:
		return nil, errOneSource
	case job.GetOpen() && (!job.GetWorker() || job.GetLimit() != 0):
		return nil, errors.New("an open job needs a worker, and takes no --limit")
	case job.GetWorker() && sources == 0:
		return nil, errors.New("a worker needs items to be fed, as from --each-line or --array")
	case t.Total < 1 && !job.GetOpen():
		return nil, errors.New("there are no items, so there is nothing to run")
	case t.Total > MaxTasks:
		return nil, errTooManyTasks
	}
	if job.GetLimit() > 0 {
		t.Total = min(t.Total, job.GetLimit())
	}
	if t.indexes == nil {
		t.indexes = array{{first: 1, step: 1, count: t.Total}}
	}
	t.hasItems, t.fed = sources > 0, job.GetWorker()
	return t, nil
}

var errOneSource = errors.New("give only one of --array, --each-line, --each-row, --grid and --repeat; " +
	"to repeat a grid, add an axis such as --grid run=1-5")

func (t *Tasks) readGrid(grid []*api.Axis) error {
	t.Total, t.Columns = 1, nil
	for _, written := range grid {
		name := written.GetName()
		switch {
		case name == "" || strings.ContainsAny(name, "{}"):
			return fmt.Errorf("%q cannot name an axis", name)
		case slices.Contains(t.Columns, name):
			return fmt.Errorf("%s is given twice", name)
		case len(written.GetValues()) == 0:
			return fmt.Errorf("%s has no values", name)
		}
		a, err := parseAxis(written.GetValues())
		if err != nil {
			return err
		}
		if t.Total *= a.runs.count(); t.Total > MaxTasks {
			return errTooManyTasks
		}
		t.axes, t.Columns = append(t.axes, a), append(t.Columns, name)
	}
	return nil
}

// HasItems says whether the job has a source of items, even one that gives a single task.
func (t *Tasks) HasItems() bool { return t.hasItems }

// Index is the number by which users know the task at a position.
func (t *Tasks) Index(position int64) int64 { return t.indexes.at(position) }

// Position is the inverse of Index.
func (t *Tasks) Position(index int64) (int64, bool) {
	position, ok := t.indexes.position(index)
	return position, ok && position < t.Total
}

// Item returns the item at a position. listed begins with that task's Width values.
func (t *Tasks) Item(position int64, listed []string) Item {
	item := Item{Index: t.Index(position)}
	switch {
	case t.axes != nil:
		// The last axis varies fastest, as in nested loops.
		item.Values = make([]string, len(t.axes))
		for i, a := range slices.Backward(t.axes) {
			item.Values[i] = a.at(position % a.runs.count())
			position /= a.runs.count()
		}
	case t.Columns != nil:
		item.Values = listed[:t.Width:t.Width]
	case t.Width > 0:
		item.Text = listed[0]
	case t.hasItems:
		item.Text = strconv.FormatInt(item.Index, 10)
	}
	if len(item.Values) == 1 {
		item.Text = item.Values[0]
	} else if item.Values != nil {
		pairs := make([]string, len(item.Values))
		for i, value := range item.Values {
			pairs[i] = t.Columns[i] + "=" + value
		}
		item.Text = strings.Join(pairs, " ")
	}
	return item
}

// AppendInput appends what a worker is sent for the item at a position: its text or, if it has several
// values, a JSON object.
func (t *Tasks) AppendInput(to []byte, position int64, listed []string) []byte {
	item := t.Item(position, listed)
	if len(item.Values) < 2 {
		return append(to, item.Text...)
	}
	values := make(map[string]string, len(item.Values))
	for i, value := range item.Values {
		values[t.Columns[i]] = value
	}
	object, _ := json.Marshal(values) // strings always marshal
	return append(to, object...)
}

// Width is how many listed values each of a job's tasks has.
func Width(job *api.JobSpec) int {
	if job.GetList() == nil && !job.GetOpen() {
		return 0
	}
	return max(len(job.GetList().GetColumns()), 1)
}
