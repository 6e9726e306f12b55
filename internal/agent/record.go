package agent

import (
	"bufio"
	"bytes"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

// writeRecord must come before whatever the record describes: a cgroup is made, or a share is given, only
// once a successor would know of it. Like the spool it is not synced, and it is rewritten in one system call.
func (r *handle) writeRecord() error {
	var data bytes.Buffer
	if _, err := protodelim.MarshalTo(&data, r.record); err != nil {
		return err
	}
	_, err := r.recordFile.WriteAt(data.Bytes(), 0)
	return err
}

// readRecord returns what is known of an earlier agent's runner. boot is the present start of the machine.
func readRecord(dir, id, boot string) *api.RunnerRecord {
	record := &api.RunnerRecord{}
	data, _ := os.ReadFile(filepath.Join(dir, id+recordSuffix))
	if protodelim.UnmarshalFrom(bufio.NewReader(bytes.NewReader(data)), record) != nil {
		return &api.RunnerRecord{Uid: uint32(os.Geteuid())} // it was never given anything
	}
	if record.GetBoot() != boot {
		record.Pid = 0
	}
	return record
}

// processOf returns what tells a record's runner from other processes.
func processOf(record *api.RunnerRecord) process.Process {
	return process.Process{PID: int(record.GetPid()), Start: record.GetStart()}
}
