// Package gpu asks nvidia-smi about NVIDIA's devices and who uses them. It knows nothing of shares.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/skep/skep/internal/process"
)

// Device is one GPU at one moment.
type Device struct {
	Index       int32
	UUID, Model string
	// These are 0, and PercentBusy is Unknown, where the device does not tell.
	Memory, MemoryUsed int64
	PercentBusy        int32
	// PIDs are the processes that compute on it. In a container they may be the host's.
	PIDs []int
}

// Unknown stands for "[N/A]", "[Not Supported]" and the like.
const Unknown = -1

// patience allows for a driver that must first wake its devices.
const patience = 15 * time.Second

// Query returns all devices, by rising index. Without nvidia-smi the error is exec.ErrNotFound.
func Query(ctx context.Context) ([]Device, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	const format = "--format=csv,noheader,nounits"
	// The name is last, since nothing quotes a comma in it.
	devices, err := process.Output(ctx, "nvidia-smi", "--query-gpu=index,uuid,memory.total,memory.used,utilization.gpu,name", format)
	if err != nil {
		return nil, err
	}
	users, err := process.Output(ctx, "nvidia-smi", "--query-compute-apps=gpu_uuid,pid", format)
	if err != nil {
		return nil, err
	}
	return parse(devices, users), nil
}

func parse(devices, users string) (found []Device) {
	const mebibyte = 1 << 20
	for _, row := range rows(devices, 6) {
		if index := number(row[0]); index != Unknown {
			found = append(found, Device{
				Index: int32(index), UUID: row[1], Memory: max(number(row[2]), 0) * mebibyte, MemoryUsed: max(number(row[3]), 0) * mebibyte,
				PercentBusy: int32(number(row[4])), Model: row[5],
			})
		}
	}
	for _, row := range rows(users, 2) {
		if i := slices.IndexFunc(found, func(d Device) bool { return d.UUID == row[0] }); i >= 0 {
			found[i].PIDs = append(found[i].PIDs, int(number(row[1])))
		}
	}
	slices.SortFunc(found, func(a, b Device) int { return int(a.Index - b.Index) })
	return found
}

// rows leaves out lines of another shape, such as warnings.
func rows(text string, width int) (all [][]string) {
	for line := range strings.Lines(text) {
		if row := strings.SplitN(strings.TrimSpace(line), ", ", width); len(row) == width {
			all = append(all, row)
		}
	}
	return all
}

func number(text string) int64 {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil {
		return Unknown
	}
	return int64(n)
}

// ParseIndexes reads a list such as 0,2. For "none" it is empty, and not nil.
func ParseIndexes(text string) ([]int32, error) {
	indexes := []int32{}
	if text == "none" {
		return indexes, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		index := number(word)
		if index == Unknown {
			return nil, errors.New("want indexes as nvidia-smi shows them, such as 0,2, or none")
		}
		indexes = append(indexes, int32(index))
	}
	return indexes, nil
}

// Visible returns the devices that a value of CUDA_VISIBLE_DEVICES names, by index or by the start of their
// UUID. As for CUDA, the list ends at the first entry that names none.
func Visible(devices []Device, list string) []Device {
	named := map[int32]bool{}
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		i := slices.IndexFunc(devices, func(d Device) bool {
			return int64(d.Index) == number(entry) || strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(d.UUID, entry)
		})
		if i < 0 {
			break
		}
		named[devices[i].Index] = true
	}
	return slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return !named[d.Index] })
}

// Choose returns the devices with some indexes, all of which must exist.
func Choose(devices []Device, indexes []int32) ([]Device, error) {
	for _, index := range indexes {
		if !slices.ContainsFunc(devices, func(d Device) bool { return d.Index == index }) {
			return nil, fmt.Errorf("there is no GPU %d, or CUDA_VISIBLE_DEVICES hides it; `nvidia-smi -L` lists them", index)
		}
	}
	return slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return !slices.Contains(indexes, d.Index) }), nil
}
