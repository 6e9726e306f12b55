package sched

// Workers is what is known of a job whose shares hold warm workers.
type Workers struct {
	// Shares counts all that it holds, and Ready those whose worker has initialised.
	Shares, Ready int64
	// Calls is how many calls a worker takes at a time.
	Calls int64
	// InitTime is how long a worker takes to initialise, and CallTime how long a call takes. That is never 0.
	InitTime, CallTime int64
	// Left counts the items that have no result yet.
	Left int64
}

// Width is how many shares the job may hold. It is one until a worker has initialised, so that a broken
// one costs little, and then doubles. It never includes a share whose worker would find, once it had
// initialised, that the others had left it nothing to do.
func (w Workers) Width() int64 {
	if w.Ready == 0 {
		return 1
	}
	left := w.Left - w.Ready*w.Calls*min(w.InitTime/w.CallTime, w.Left)
	return max(w.Shares, min(2*w.Ready, (left+w.Calls-1)/w.Calls))
}
