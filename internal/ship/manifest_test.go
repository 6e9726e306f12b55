package ship

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
)

func TestNoPathEscapes(t *testing.T) {
	hash := Hash(nil)
	for name, entries := range map[string][]*api.Entry{
		"absolute":           {{Path: "/etc/x", Hash: hash}},
		"climbing":           {{Path: "a/../../x", Hash: hash}},
		"empty":              {{Hash: hash}},
		"absolute link":      {{Path: "a", Target: "/etc"}},
		"climbing link":      {{Path: "a/b", Target: "../../x"}},
		"link through link":  {{Path: "a", Target: "."}, {Path: "b", Target: "a/.."}},
		"file under link":    {{Path: "a/b", Hash: hash}, {Path: "a", Target: "."}},
		"file over link":     {{Path: "a", Target: "b"}, {Path: "a", Hash: hash}},
		"path as a hash":     {{Path: "a", Hash: "../identity.json"}},
		"link under a link ": {{Path: "a/b", Target: ".."}, {Path: "a/b/c", Target: "../.."}},
	} {
		data, _ := proto.Marshal(&api.Manifest{Entries: entries})
		if _, err := ParseManifest(data); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

type recording struct {
	messages []*api.FilePieces
	at       int
}

func (r *recording) Receive() bool        { r.at++; return r.at <= len(r.messages) }
func (r *recording) Msg() *api.FilePieces { return r.messages[r.at-1] }
func (r *recording) Err() error           { return nil }

func TestFilesArriveWholeOrNotAtAll(t *testing.T) {
	files := [][]byte{nil, []byte("a"), bytes.Repeat([]byte("b"), messageBytes-1), bytes.Repeat([]byte("c"), 2*messageBytes), nil}
	for _, damage := range []bool{false, true} {
		stream := &recording{}
		sender := NewSender(func(message *api.FilePieces) error {
			stream.messages = append(stream.messages, proto.CloneOf(message))
			return nil
		})
		for _, file := range files {
			if err := sender.Add(Hash(file), bytes.NewReader(file)); err != nil {
				t.Fatal(err)
			}
		}
		if _ = sender.Flush(); damage {
			stream.messages[2].Pieces[0].Data[7]++
		}
		got := 0
		err := Receive(stream, func(_ string, contents io.Reader) error {
			data, err := io.ReadAll(contents)
			if err == nil && bytes.Equal(data, files[got]) {
				got++
			}
			return err
		})
		if damage && (got != 3 || !errors.Is(err, ErrWrongHash)) || !damage && (got != len(files) || err != nil) {
			t.Errorf("with damage %v, %d files arrived: %v", damage, got, err)
		}
	}
}
