// Package protocol is the framing between a runner and its worker, which docs/workers.md defines. A frame
// is a line with a word and up to two numbers. For some words the last number is the length of a body,
// which follows with a newline after it.
package protocol

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// The descriptors on which a worker reads calls and writes answers.
const (
	CallsFD   = 3
	AnswersFD = 4
)

// Variable is set in a worker's environment. FilesVariable names the folder that holds the files to which
// items refer.
const (
	Variable      = "SKEP_WORKER"
	FilesVariable = "SKEP_FILES"
)

// CheckpointVariable names a task's folder for checkpoints, and ProgressVariable the file for its progress. A call's are
// the folder within that, and the file beside that with a dot, that have its id. SignalVariable names the signal that asks
// for a checkpoint, as in "TERM".
const (
	SignalVariable     = "SKEP_CHECKPOINT_SIGNAL"
	CheckpointVariable = "SKEP_CHECKPOINT_DIR"
	ProgressVariable   = "SKEP_PROGRESS"
)

// The words.
const (
	Call   = "call"
	Recall = "recall"
	Ready  = "ready"
	OK     = "ok"
	Error  = "error"
	Skip   = "skip"
)

// Frame is one message. A number that is left out is 0.
type Frame struct {
	Word string
	// A is an id, or what else the word calls for. B is the second number, unless that is the body's length.
	A, B int64
	Body []byte
}

// Append appends a frame with a body.
func Append[Body string | []byte](to []byte, word string, id int64, body Body) []byte {
	to = strconv.AppendInt(append(append(to, word...), ' '), id, 10)
	to = strconv.AppendInt(append(to, ' '), int64(len(body)), 10)
	return append(append(append(to, '\n'), body...), '\n')
}

// maxLine is more than a word and two numbers take.
const maxLine = 80

// Parser cuts what it is given to read into frames.
type Parser struct {
	// Words maps each word that may come to whether it has a body.
	Words map[string]bool
	// MaxBody bounds the length of a body.
	MaxBody int64

	buffer []byte
	start  int
	word   string
}

// TooLong is a frame whose body exceeds MaxBody.
type TooLong struct{ Frame }

func (t *TooLong) Error() string {
	return fmt.Sprintf("%s %d has %d bytes, which is too many", t.Word, t.A, t.B)
}

// Fill reads once. Bodies that were returned before are no longer valid.
func (p *Parser) Fill(read func([]byte) (int, error)) error {
	const room = 64 << 10
	if rest := p.buffer[p.start:]; p.start > 0 && cap(p.buffer) > 64*room && len(rest) < room {
		p.buffer = slices.Clone(rest) // a large frame has passed
	} else if p.start > 0 {
		p.buffer = append(p.buffer[:0], rest...)
	}
	p.buffer, p.start = slices.Grow(p.buffer, room), 0
	n, err := read(p.buffer[len(p.buffer):cap(p.buffer)])
	p.buffer = p.buffer[:len(p.buffer)+max(n, 0)]
	return err
}

// Next returns the next frame if all of it has been read.
func (p *Parser) Next() (frame Frame, ok bool, err error) {
	data := p.buffer[p.start:]
	line, _, whole := bytes.Cut(data[:min(len(data), maxLine)], []byte("\n"))
	if !whole && len(data) < maxLine {
		return frame, false, nil
	}
	word, numbers, _ := bytes.Cut(line, []byte(" "))
	a, b, two := bytes.Cut(numbers, []byte(" "))
	hasBody, known := p.Words[string(word)]
	if frame.A, frame.B = number(a), number(b); !whole || !known || frame.A < 0 || frame.B < 0 || hasBody && !two {
		return frame, false, fmt.Errorf("%q is not a line of the protocol", line)
	}
	if p.word != string(word) {
		p.word = string(word)
	}
	frame.Word = p.word
	rest := data[len(line)+1:]
	if hasBody {
		switch {
		case frame.B > p.MaxBody:
			return frame, false, &TooLong{frame}
		case int64(len(rest)) <= frame.B:
			return frame, false, nil
		case rest[frame.B] != '\n':
			return frame, false, fmt.Errorf("the %d bytes after %q are not followed by a newline; the length must count bytes, not characters", frame.B, line)
		}
		frame.Body, rest = rest[:frame.B], rest[frame.B+1:]
	}
	p.start = len(p.buffer) - len(rest)
	return frame, true, nil
}

// number is negative for anything but digits.
func number(digits []byte) (n int64) {
	for _, digit := range digits {
		if digit < '0' || digit > '9' || n > 1e15 {
			return -1
		}
		n = 10*n + int64(digit-'0')
	}
	return n
}

// Read returns the next frame, reading as needed.
func (p *Parser) Read(r io.Reader) (Frame, error) {
	for {
		frame, ok, err := p.Next()
		if ok || err != nil {
			return frame, err
		}
		if err := p.Fill(r.Read); err != nil {
			return frame, err
		}
	}
}
