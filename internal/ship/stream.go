package ship

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

// A message holds at most so many bytes and pieces, whatever the size of the files.
const (
	messageBytes  = 512 << 10
	messagePieces = 1024
)

// Sender packs files into the messages of a stream.
type Sender struct {
	send   func(*api.FilePieces) error
	buffer []byte
	pieces []*api.FilePiece
}

// NewSender sends with a function that is done with each message when it returns.
func NewSender(send func(*api.FilePieces) error) *Sender {
	return &Sender{send: send, buffer: make([]byte, 0, messageBytes)}
}

// Add sends a file, apart from its last bytes, which may wait for more.
func (s *Sender) Add(hash string, contents io.Reader) error {
	for ; ; hash = "" {
		if len(s.buffer) == cap(s.buffer) || len(s.pieces) == messagePieces {
			if err := s.Flush(); err != nil {
				return err
			}
		}
		room := s.buffer[len(s.buffer):cap(s.buffer)]
		n, err := io.ReadFull(contents, room)
		s.buffer, s.pieces = s.buffer[:len(s.buffer)+n], append(s.pieces, &api.FilePiece{Hash: hash, Data: room[:n]})
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Flush sends what is waiting.
func (s *Sender) Flush() error {
	message := &api.FilePieces{Pieces: s.pieces}
	s.buffer, s.pieces = s.buffer[:0], nil
	return s.send(message)
}

// ErrWrongHash means that a file's contents are not what its hash says.
var ErrWrongHash = errors.New("a file's contents do not match their hash")

// Stream is the receiving end of an upload or a fetch.
type Stream interface {
	Receive() bool
	Msg() *api.FilePieces
	Err() error
}

// Receive calls store with each file of a stream. store must read the contents to their end, where it gets
// ErrWrongHash in place of io.EOF if they are not as promised.
func Receive(stream Stream, store func(hash string, contents io.Reader) error) error {
	r := &receiver{stream: stream}
	for {
		first, err := r.peek()
		if first == nil {
			return err
		}
		if !spec.IsHash(first.GetHash()) {
			return ErrWrongHash
		}
		r.want, r.sum, first.Hash = first.GetHash(), sha256.New(), ""
		if err := store(r.want, r); err != nil {
			return err
		}
	}
}

// receiver reads the current file of a stream.
type receiver struct {
	stream Stream
	pieces []*api.FilePiece
	ended  bool
	want   string
	sum    hash.Hash
}

// peek returns the next piece, or nil at the end of the stream.
func (r *receiver) peek() (*api.FilePiece, error) {
	for len(r.pieces) == 0 && !r.ended {
		if r.ended = !r.stream.Receive(); !r.ended {
			r.pieces = r.stream.Msg().GetPieces()
		}
	}
	if len(r.pieces) == 0 {
		return nil, r.stream.Err()
	}
	return r.pieces[0], nil
}

func (r *receiver) Read(to []byte) (int, error) {
	piece, err := r.peek()
	switch {
	case err != nil:
		return 0, err
	case piece != nil && piece.GetHash() == "":
		n := copy(to, piece.Data)
		r.sum.Write(to[:n])
		if piece.Data = piece.Data[n:]; len(piece.Data) == 0 {
			r.pieces = r.pieces[1:]
		}
		return n, nil
	case hex.EncodeToString(r.sum.Sum(nil)) != r.want:
		return 0, ErrWrongHash
	}
	return 0, io.EOF
}
