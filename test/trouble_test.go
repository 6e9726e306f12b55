package test

import (
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/ship"
)

// A job whose items are gone fails with the cause, and the node goes on with other work.
func TestUnreadableItems(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server()
	must(t, os.WriteFile(filepath.Join(s.dir, "items"), []byte(strings.Repeat(strings.Repeat("x", 1000)+"\n", 200)), 0o600))
	broken, fine := s.skep("submit", "--each-line", "items", "--", "echo", "{}"), s.skep("submit", "--", "true")
	blobs, _ := filepath.Glob(filepath.Join(s.home.ServerDir(), "*.blobs", "*", "*"))
	must(t, os.Remove(blobs[0]))
	s.start("agent", "--cpus", "2")
	s.skep("wait", fine)
	if wait := s.start("wait", broken); wait.wait() != 1 || !strings.Contains(wait.stderr.String(), "cannot read its items") {
		t.Errorf("wait said: %s", &wait.stderr)
	}
}

// On a full disk the server refuses with the cause, and goes on where it was once there is room.
func TestFullDisk(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	disk := filepath.Join(s.dir, "disk")
	must(t, os.Mkdir(disk, 0o700))
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk).CombinedOutput(); err != nil && os.Getenv("CI") == "" {
		t.Skipf("a small disk cannot be mounted: %s", out)
	} else if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(func() { must(t, exec.Command("umount", disk).Run()) })
	s.server("--store", filepath.Join(disk, "db"))
	s.start("agent", "--cpus", "2")
	job := s.skep("submit", "--shell", "echo ran >> ran; "+gate+"; echo result")
	s.running(job)
	doomed := s.skep("submit", "--shell", "until [ -e talk ]; do sleep 0.02; done; echo much; touch talked; sleep 600")
	s.running(doomed)

	if os.WriteFile(filepath.Join(disk, "filler"), make([]byte, 4<<20), 0o600) == nil {
		t.Fatal("the disk did not fill")
	}
	if submit := s.start("submit", "--", "true"); submit.wait() != 2 || !strings.Contains(submit.stderr.String(), "disk is full") {
		t.Errorf("submit said: %s%s", &submit.stdout, &submit.stderr)
	}
	must(t, os.WriteFile(filepath.Join(s.dir, "talk"), nil, 0o600))
	s.until("it has output", func() bool { return home.Exists(filepath.Join(s.dir, "talked")) })
	s.skep("cancel", doomed)
	s.fails("wait", doomed)
	s.skep("rm", doomed)
	s.openGate()
	must(t, os.Remove(filepath.Join(disk, "filler")))
	if s.skep("logs", "-f", job) != "result" || len(s.words("ran")) != 1 || strings.Count(s.skep("jobs", "--json"), `"id"`) != 1 {
		t.Errorf("the task ran %d times, and the jobs are %s", len(s.words("ran")), s.skep("jobs"))
	}
}

// throttle forwards connections to an address, and passes on what clients send at about a megabyte a second.
func throttle(t *testing.T, address string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	forward := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		defer far.Close()
		go io.Copy(near, far) //nolint:errcheck // it ends with the connections
		for buffer := make([]byte, 10_000); ; {
			n, err := near.Read(buffer)
			if _, writeErr := far.Write(buffer[:n]); err != nil || writeErr != nil {
				return
			}
			time.Sleep(time.Duration(n) * time.Microsecond)
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go forward(near)
		}
	}()
	return listener.Addr().String()
}

// Output that takes longer to send than a node may be silent arrives, and the node is not lost for it.
func TestSlowUplink(t *testing.T) {
	t.Parallel()
	s, far := newSite(t), newSite(t)
	s.server("--node-timeout", "5s")
	invitation := s.token("node", "invite")
	invitation.Addresses = []string{throttle(t, invitation.GetAddresses()[0])}
	far.start("agent", "--join", auth.FormatToken(invitation))
	if out := s.skep("run", "--no-rerun", "--", "head", "-c", "8000000", "/dev/zero"); len(out) != 8000000 {
		t.Errorf("%d bytes arrived", len(out))
	}
}

// A node that reports nonsense about its own share changes nothing, and cannot fetch another job's files.
func TestMalformedReports(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server()
	token, secret := s.token("node", "invite"), auth.NewSecret()
	_, err := client.New(client.Target{Token: token}, false).Join(t.Context(), &api.JoinRequest{Name: "n1", Secret: secret})
	must(t, err)
	token.Secret = secret
	job := s.skep("submit", "--", "true")
	private := []byte("of another job")
	must(t, os.WriteFile(filepath.Join(s.dir, "private"), private, 0o600))
	s.skep("submit", "--at", "+1h", "--ship", "private", "--", "true")
	node := client.New(client.Target{Token: token}, true)
	stream, err := node.Attach(t.Context())
	must(t, err)
	hello := &api.Hello{Protocol: api.Protocol, Machine: &api.Machine{Capacity: &api.Resources{MilliCpus: 1000}}}
	must(t, stream.Send(&api.Report{Hello: hello, Heartbeat: &api.Heartbeat{}}))
	orders, err := stream.Receive()
	must(t, err)

	order := orders.GetOrders()[1]
	report := &api.Report{Number: 1, Events: []*api.Event{{}, {Share: order.GetShare()}}}
	for _, bounds := range [][2]int64{{1, math.MaxInt64}, {math.MaxInt64, 1}, {math.MinInt64, 1}, {0, -1}, {-1, 2}} {
		tasks := &api.Slice{Batch: order.GetBatch().GetTasks().GetBatch(), First: bounds[0], Count: bounds[1]}
		report.Events = append(report.Events,
			&api.Event{Share: order.GetShare(), Tasks: tasks, Kind: &api.Event_Returned{Returned: true}},
			&api.Event{Share: order.GetShare(), Tasks: tasks, Kind: &api.Event_Result{Result: &api.Attempt{Outcome: api.Outcome_OUTCOME_EXITED}}})
	}
	must(t, stream.Send(report))
	if answer, err := stream.Receive(); err != nil || len(answer.GetOrders()) > 0 || s.tasks(job)[0].State != "running" {
		t.Errorf("the answer is %v, %v, and the task %+v", answer, err, s.tasks(job))
	}
	files, err := node.Fetch(t.Context(), &api.FetchRequest{Share: order.GetShare(), Hashes: []string{ship.Hash(private)}})
	if must(t, err); files.Receive() || connect.CodeOf(files.Err()) != connect.CodePermissionDenied {
		t.Errorf("fetching another job's file gave %v", files.Err())
	}
}
