package spec

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// saved returns a file in the encodings and line ends in which people save it.
func saved(t *testing.T, clean string) map[string]string {
	t.Helper()
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	forms := map[string]string{
		"clean": clean, "CRLF": crlf, "CR": strings.ReplaceAll(clean, "\n", "\r"), "BOM": "\ufeff" + clean,
		"no last line end": strings.TrimSuffix(clean, "\n"), "blank lines": "\n" + strings.ReplaceAll(clean, "\n", "\n \n\n"),
	}
	for name, order := range map[string]unicode.Endianness{"UTF-16LE": unicode.LittleEndian, "UTF-16BE": unicode.BigEndian} {
		var err error
		if forms[name], err = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf); err != nil {
			t.Fatal(err)
		}
	}
	return forms
}

func TestListsAsSaved(t *testing.T) {
	for name, file := range saved(t, "a b\n é;,\n\"c\" \n") {
		if got, err := ReadLines(strings.NewReader(file), 0); !slices.Equal(got, []string{"a b", " é;,", `"c" `}) || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("y\n", len(p)/2)), nil }

func TestListLimits(t *testing.T) {
	if got, err := ReadLines(endless{}, 3); len(got) != 3 || err != nil {
		t.Errorf("--limit on an endless list gave %q, %v", got, err)
	}
	for file, want := range map[string]string{
		"a\n\nb\x00c\n":                           "line 3 holds a NUL",
		"a\n" + strings.Repeat("x", 65<<10):       "line 2 is longer",
		"a\n" + strings.Repeat("x", 1<<20) + "\n": "line 2 is longer",
	} {
		if _, err := ReadLines(strings.NewReader(file), 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestTablesAsSaved(t *testing.T) {
	for kind, table := range map[string]string{
		"commas":        "name,size\né 1,\"1,5\"\nb,\n",
		"semicolons":    "name;size\né 1;1,5\nb;\n",
		"tabs":          "name\tsize\né 1\t1,5\nb\t\n",
		"bars":          "name|size\né 1|1,5\nb|\n",
		"spaces":        "name , size\né 1 , \"1,5\"\nb, \n",
		"letter case":   "NAME,Size\né 1,\"1,5\"\nb,\n",
		"title":         "Samples of March\n\nname;size\né 1;1,5\nb;\n",
		"padded title":  "Samples;;\n;;\nname;size;\né 1;1,5;\n;;\nb;;\n",
		"Excel's hint":  "sep=;\nname;size\né 1;1,5\nb;\n",
		"unnamed index": ",name,size\n0,é 1,\"1,5\"\n1,b,\n",
	} {
		for name, file := range saved(t, table) {
			for _, command := range []string{"echo {name} {size}", "echo {}"} {
				columns, values, err := ReadTable(strings.NewReader(file), command, 0)
				if got := strings.ToLower(fmt.Sprintf("%q %q", columns, values)); got != `["name" "size"] ["é 1" "1,5" "b" ""]` || err != nil {
					t.Errorf("%s, %s, %s: got %s, %v", kind, name, command, got, err)
				}
			}
		}
	}
}

func TestOddTables(t *testing.T) {
	for _, c := range []struct{ file, command, want string }{
		{"name\nSmith, J\nJones, K\n", "{name}", `["name"] ["Smith, J" "Jones, K"]`},
		{"Run 3, March\nname,size\na,1\n", "{size}", `["name" "size"] ["a" "1"]`},
		{"disk,n\n5\" floppy,1\nb,2\n", "{n}", `["disk" "n"] ["5\" floppy" "1" "b" "2"]`},
		{"a,b\n\"two\nlines\",1\n", "{a}", `["a" "b"] ["two\nlines" "1"]`},
		{"a,b\n1,2\n3\n", "{a}", "line 3 has 1 cell where the header on line 1 has 2"},
		{"a,b\n1,2,3\n", "{a}", "line 2 has 3 cells"},
		{"a,b\n1,\"2\n3,4\n", "{a}", "line 2 has a quoted cell that is not closed"},
		{"a,a\n1,2\n", "{a}", `two columns are named "a"`},
		{"a,b;c\n1,2;3\n", "{}", "both ',' and ';'"},
		{"a\x00,\x00b\x00", "{a}", "NUL"},
		{"\n \n", "{a}", "empty"},
		{"name\nSmith, J\nJones, K\n", "{}", "the header could be line 2 under a title"},
		{"name\nSmith, J\nJones\n", "{}", `["name"] ["Smith, J" "Jones"]`},
		{"Title\na;b\n1;2\n", "{b}", `["a" "b"] ["1" "2"]`},
	} {
		columns, values, err := ReadTable(strings.NewReader(c.file), c.command, 0)
		got := fmt.Sprintf("%q %q", columns, values)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q: got %s", c.file, got)
		}
	}
}

// What `tasks --csv` writes is read back as it was, and no cell begins a formula.
func TestCellsRoundTrip(t *testing.T) {
	pieces := []string{"=", "+", "-", "@", "'", "1", "a", " ", ",", ";", `"`, "\n", "\t"}
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		value := ""
		for range 1 + random.IntN(4) {
			value += pieces[random.IntN(len(pieces))]
		}
		row := FormatRow([]string{value, "failed"})
		if strings.ContainsAny(strings.TrimPrefix(row, `"`)[:1], "=@\t") {
			t.Fatalf("%q is written as %q", value, row)
		}
		file := FormatRow([]string{"item", ResultPrefix + "state"}) + row
		if _, values, err := ReadTable(strings.NewReader(file), "echo {}", 0); !slices.Equal(values, []string{value}) {
			t.Fatalf("%q came back as %q, %v", value, values, err)
		}
	}
}
