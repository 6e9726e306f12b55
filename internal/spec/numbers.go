package spec

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// progression is count numbers, step apart. offset is how many precede it in its sequence.
type progression struct {
	first, step, count int64
	offset             int64
}

func (p progression) last() int64 { return p.first + (p.count-1)*p.step }

// parseProgression reads N, N-M or N-M:STEP.
func parseProgression(text string) (progression, bool) {
	bounds, stepText, stepped := strings.Cut(text, ":")
	firstText, lastText, ranged := strings.Cut(bounds, "-")
	if !ranged {
		lastText = firstText
	}
	if !stepped {
		stepText = "1"
	}
	var numbers [3]int64
	for i, text := range []string{firstText, lastText, stepText} {
		n, err := strconv.ParseUint(text, 10, 63)
		if err != nil || n > maxNumber {
			return progression{}, false
		}
		numbers[i] = int64(n)
	}
	first, last, step := numbers[0], numbers[1], numbers[2]
	if last < first || step == 0 || stepped && !ranged {
		return progression{}, false
	}
	return progression{first: first, step: step, count: (last-first)/step + 1}, true
}

// array is the numbers of an array job, ascending.
type array []progression

// maxInterleaved bounds the numbers of an array whose ranges reach into each other, such as 1-9:2,2-8:2.
// Those have to be spelled out to be sorted.
const maxInterleaved = 100_000

func parseArray(text string) (array, error) {
	var numbers array
	var total int64
	for part := range strings.SplitSeq(text, ",") {
		p, ok := parseProgression(strings.TrimSpace(part))
		if !ok {
			hint := ""
			if strings.Contains(part, "%") {
				hint = "; --max-running limits how many run at once"
			}
			return nil, fmt.Errorf("%q is not a number or a rising range, such as 7, 1-9 or 0-99:5%s", part, hint)
		}
		if total += p.count; total > MaxTasks {
			return nil, errTooManyTasks
		}
		numbers = append(numbers, p)
	}
	if numbers.arrange() < 0 {
		return numbers, nil
	}
	if total > maxInterleaved {
		return nil, fmt.Errorf("its ranges overlap, which is allowed only up to %s", Count(maxInterleaved, "number"))
	}
	var spelled array
	for _, p := range numbers {
		for n := p.first; n <= p.last(); n += p.step {
			spelled = append(spelled, progression{first: n, step: 1, count: 1})
		}
	}
	if twice := spelled.arrange(); twice >= 0 {
		return nil, fmt.Errorf("it names %d twice", twice)
	}
	return spelled, nil
}

// arrange sorts the progressions and sets their offsets. It returns a number at which one reaches into
// the next, or -1.
func (a array) arrange() int64 {
	slices.SortFunc(a, func(x, y progression) int { return cmp.Compare(x.first, y.first) })
	for i := 1; i < len(a); i++ {
		if a[i].first <= a[i-1].last() {
			return a[i].first
		}
		a[i].offset = a[i-1].offset + a[i-1].count
	}
	return -1
}

func (a array) count() int64 { return a[len(a)-1].offset + a[len(a)-1].count }

// locate returns the index of the progression that holds a position.
func (a array) locate(position int64) int {
	return sort.Search(len(a), func(i int) bool { return a[i].offset > position }) - 1
}

func (a array) at(position int64) int64 {
	p := a[a.locate(position)]
	return p.first + (position-p.offset)*p.step
}

func (a array) position(number int64) (int64, bool) {
	i := sort.Search(len(a), func(i int) bool { return a[i].last() >= number })
	if i == len(a) || number < a[i].first || (number-a[i].first)%a[i].step != 0 {
		return 0, false
	}
	return a[i].offset + (number-a[i].first)/a[i].step, true
}

// axis is the values of one dimension of a grid, in the order given.
type axis struct {
	// runs has an entry for each of written: its numbers, or a count of one if it is not a range.
	runs    array
	written []string
}

func parseAxis(written []string) (axis, error) {
	a := axis{written: written}
	var total int64
	for _, text := range written {
		p, ok := parseProgression(text)
		if !ok || !strings.Contains(text, "-") {
			p = progression{count: 1}
		}
		p.offset = total
		if total += p.count; total > MaxTasks {
			return axis{}, errTooManyTasks
		}
		a.runs = append(a.runs, p)
	}
	return a, nil
}

func (a axis) at(position int64) string {
	i := a.runs.locate(position)
	text := a.written[i]
	if a.runs[i].step == 0 {
		return text
	}
	width := 0
	if text[0] == '0' {
		width = strings.IndexByte(text, '-') // 01-12 keeps its zeros
	}
	return fmt.Sprintf("%0*d", width, a.runs.at(position))
}
