// Package calls is the client's side of an executor, which both SDKs are built on: one open job, to which
// calls are added and from which their results are pushed. It does not know how values are encoded.
package calls

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"github.com/skep/skep/internal/protocol"
	"github.com/skep/skep/internal/ship"
)

// An item is a function's part, after its length in two bytes, and then an argument's. Each part begins
// with a mark, and then is either the bytes themselves or the hash of a file that holds them.
const (
	inline = '='
	inFile = '@'
)

// A function is repeated in every item, so it goes into a file sooner than an argument does.
const (
	maxInlineFunction = 1 << 10
	maxInlineArgument = 60 << 10
)

// Function is what a worker needs to know which function to call.
type Function struct {
	prefix string
	file   *ship.Source
}

// NewFunction keeps its argument.
func NewFunction(encoded []byte) Function {
	part, file := newPart(encoded, maxInlineFunction)
	return Function{prefix: string(binary.BigEndian.AppendUint16(nil, uint16(1+len(part)))) + mark(file) + part, file: file}
}

func newPart(data []byte, limit int) (string, *ship.Source) {
	if len(data) <= limit {
		return string(data), nil
	}
	file := ship.FromBytes(data)
	return file.Hash, &file
}

func mark(file *ship.Source) string {
	if file == nil {
		return string(inline)
	}
	return string(inFile)
}

// Split is for a worker. It returns the function and the argument of an item.
func Split(item []byte) (function, argument []byte, err error) {
	if len(item) < 2 || len(item) < 3+int(binary.BigEndian.Uint16(item)) {
		return nil, nil, errors.New("the item is not a call from an SDK")
	}
	end := 2 + int(binary.BigEndian.Uint16(item))
	if function, err = resolve(item[2:end]); err == nil {
		argument, err = resolve(item[end:])
	}
	return function, argument, err
}

func resolve(part []byte) ([]byte, error) {
	if len(part) > 0 && part[0] == inFile {
		return os.ReadFile(filepath.Join(os.Getenv(protocol.FilesVariable), string(part[1:])))
	}
	return part[min(1, len(part)):], nil
}
