// Package spool is the file through which a runner's events reach its agent. The runner appends and the
// agent reads, so events wait on disk for as long as the server is away, and outlive either process.
//
// It is not synced: a machine that loses power loses its attempts anyway.
package spool

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
)

// A record is an event after its length, in four bytes.
const header = 4

const (
	// Tidy is the size from which a spool is emptied when the server has all of it.
	Tidy = 1 << 20
	// Full is the size at which tasks and their output must wait for that.
	Full = 64 << 20
)

// MaxChunk is the most output in one event.
const MaxChunk = 256 << 10

// MinRead exceeds any record.
const MinRead = MaxChunk + 16<<10

// Writer appends events.
type Writer struct {
	file   *os.File
	buffer []byte
	// Size is the offset after the last event.
	Size int64
}

// NewWriter writes to an empty file.
func NewWriter(file *os.File) *Writer { return &Writer{file: file} }

// Append writes an event. If it fails, the spool may end in part of one, and must not be written again.
func (w *Writer) Append(event *api.Event) (err error) {
	if w.buffer, err = (proto.MarshalOptions{}).MarshalAppend(append(w.buffer[:0], 0, 0, 0, 0), event); err != nil {
		return err
	}
	binary.LittleEndian.PutUint32(w.buffer, uint32(len(w.buffer)-header))
	if _, err := w.file.WriteAt(w.buffer, w.Size); err != nil {
		return err
	}
	w.Size += int64(len(w.buffer))
	return nil
}

// Empty starts the spool afresh.
func (w *Writer) Empty() error {
	w.Size = 0
	return w.file.Truncate(0)
}

// Read returns the events between two offsets, up to about limit bytes of them, and the offset after those.
// It returns none where the spool is torn.
func Read(file *os.File, from, to, limit int64) (events []*api.Event, next int64, err error) {
	data := make([]byte, min(to-from, max(limit, MinRead)))
	n, err := file.ReadAt(data, from)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, from, err
	}
	for data = data[:n]; len(data) >= header; {
		end := header + int(binary.LittleEndian.Uint32(data))
		event := &api.Event{}
		if end == header || end > len(data) || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data[header:end], event) != nil {
			break
		}
		events, data, from = append(events, event), data[end:], from+int64(end)
	}
	return events, from, nil //nolint:nilerr // a record that does not parse is where the spool is torn
}
