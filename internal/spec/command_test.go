package spec

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/skep/skep/api"
)

func TestArrays(t *testing.T) {
	for text, want := range map[string][]int64{
		"3": {3}, "1-3": {1, 2, 3}, "0-12:5": {0, 5, 10}, "9, 1,4": {1, 4, 9}, "1-5:2,2-4:2": {1, 2, 3, 4, 5},
		"": nil, "3-1": nil, "1-3:0": nil, "1,1": nil, "1-5,3": nil, "-1": nil, "1-9%2": nil, "0-1000000000": nil, "4:2": nil,
	} {
		numbers, err := parseArray(text)
		var got []int64
		for position := int64(0); err == nil && position < numbers.count(); position++ {
			got = append(got, numbers.at(position))
			if back, ok := numbers.position(numbers.at(position)); !ok || back != position {
				t.Errorf("%q: position %d came back as %d", text, position, back)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestGrid(t *testing.T) {
	tasks, err := NewTasks(&api.JobSpec{Grid: []*api.Axis{{Name: "lr", Values: []string{"1e-3", "2024-01"}}, {Name: "m", Values: []string{"09-10", "007"}}}})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for position := range tasks.Total {
		got = append(got, tasks.Item(position, nil).Text)
	}
	if want := "lr=1e-3 m=09,lr=1e-3 m=10,lr=1e-3 m=007,lr=2024-01 m=09,lr=2024-01 m=10,lr=2024-01 m=007"; strings.Join(got, ",") != want {
		t.Errorf("got %q", got)
	}
}

func TestPlaceholders(t *testing.T) {
	lines, table := &api.List{Count: 1}, &api.List{Count: 1, Columns: []string{"file", "Sample ID"}}
	for _, c := range []struct {
		list           *api.List
		argument, want string
	}{
		{nil, "{} {x} {#}", "{} {x} {#}"},
		{lines, "{}|{/}|{//}|{.}|{/.}|{#}|{word}", "in.d/a {#}.txt|a {#}.txt|in.d|in.d/a {#}|a {#}|1|{word}"},
		{table, "{Sample ID}-{FILE}", "s1-in.d/a {#}.txt"},
		{table, `{{word}} ${HOME} \{word} {print $1} x{2} {a,b}`, `{{word}} ${HOME} \{word} {print $1} x{2} {a,b}`},
		{table, `{"id":{sample id}}`, `{"id":s1}`},
		{table, "{fiel}", "{fiel} names no column"},
	} {
		command, err := NewCommand(&api.JobSpec{Command: []string{"echo", c.argument}, List: c.list})
		if err != nil {
			if !strings.HasPrefix(err.Error(), c.want) {
				t.Errorf("%q: %v", c.argument, err)
			}
			continue
		}
		if got, _, _ := command.Fill(command.Item(0, []string{"in.d/a {#}.txt", "s1"})); got[1] != c.want {
			t.Errorf("%q: got %q", c.argument, got[1])
		}
	}
}

func TestItemsAreNeverCode(t *testing.T) {
	for line, refused := range map[string]bool{
		"sh -c {}": true, "/bin/bash -eo pipefail -c {}": true, "env A=b zsh -lc x{}": true, "bash -c -e {}": true,
		`sh -c cat _ {}`: false, "bash script.sh -c {}": false, "wc -c {}": false,
	} {
		if _, err := NewCommand(&api.JobSpec{Command: strings.Fields(line), List: &api.List{Count: 1}}); (err != nil) != refused {
			t.Errorf("%s: %v", line, err)
		}
	}
	for _, line := range []string{"bash -c 'echo {}'", "x=$(eval echo {})", "cat <<'E'\n{}\nE", "echo '{}"} {
		if _, err := NewCommand(&api.JobSpec{Shell: line, List: &api.List{Count: 1}}); err == nil {
			t.Errorf("%q was accepted", line)
		}
	}
	for _, line := range []string{"echo $(({} + 1))", "[[ {} -gt 1 ]]", `echo "${a[{}]}"`, "a[{}]=1", "echo ${x:{}}"} {
		command, err := NewCommand(&api.JobSpec{Shell: line, List: &api.List{Count: 1}})
		if err != nil {
			t.Fatal(err)
		}
		_, _, number := command.Fill(Item{Text: "7"})
		if _, _, code := command.Fill(Item{Text: "a[$(id)]"}); code == nil || number != nil {
			t.Errorf("%q: a number gave %v, and code gave %v", line, number, code)
		}
	}
}

// Whatever the item and however its placeholder is quoted, bash prints the item. So does the line that
// --dry-run shows.
func TestShellPassesAnyItem(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil && os.Getenv("CI") == "" {
		t.Skip("bash is not installed")
	}
	lines := []string{
		`printf %s {}`, `printf %s "{}"`, `printf %s '{}'`, `printf %s $'{}'`, `x={}; printf %s "$x"`, `printf %s "$(printf %s {})"`,
		`printf %s "$(printf %s '{}')"`, `f() { printf %s ""{}''; }; f other`, "printf %s \"$(cat <<E\n{}\nE\n)\"",
	}
	pieces := []string{"a", " ", "  ", "'", `"`, `\`, "$HOME", "$(id)", "`id`", ";", "*", "{}", "#", "&", "é", "\xff", "-n", "!", "~", "\t"}
	random := rand.New(rand.NewPCG(1, 2))
	for _, line := range lines {
		command, err := NewCommand(&api.JobSpec{Shell: line, List: &api.List{Count: 1}})
		if err != nil {
			t.Fatal(err)
		}
		for range 15 {
			var item Item
			for range 1 + random.IntN(5) {
				item.Text += pieces[random.IntN(len(pieces))]
			}
			arguments, variables, _ := command.Fill(item)
			shown, _ := command.Show(item)
			for _, arguments := range [][]string{arguments, Bash(shown)} {
				bash := exec.Command(arguments[0], arguments[1:]...)
				bash.Env = append(os.Environ(), variables...)
				if got, err := bash.CombinedOutput(); string(got) != item.Text || err != nil {
					t.Errorf("%s with %q printed %q, %v", fmt.Sprint(arguments), item.Text, got, err)
				}
			}
		}
	}
}
