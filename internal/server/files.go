package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/ship"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

// claimLife is how long a file is kept for a client that has yet to submit the job that uses it.
const claimLife = time.Hour

// fileGuard keeps the collector away from files that are about to be used.
type fileGuard struct {
	// The collector holds this for writing. A request holds it for reading, from seeing that its files exist
	// until its reference to them is committed.
	sync.RWMutex
	// claims holds when each file was last uploaded or asked about. A claim that a restart loses only costs
	// its client another upload.
	claims sync.Map
}

// FindMissing says which files must be uploaded.
func (s *Server) FindMissing(ctx context.Context, request *api.Hashes) (*api.Hashes, error) {
	if len(request.GetHashes()) > spec.MaxShippedFiles+1 {
		return nil, invalid(errors.New("too many files"))
	}
	s.files.RLock()
	defer s.files.RUnlock()
	found, missing, err := s.store.Files(ctx, request.GetHashes())
	for _, file := range found {
		s.files.claims.Store(file.Hash, time.Now())
	}
	return &api.Hashes{Hashes: missing}, err
}

// Upload puts the files of one stream into one blob, so that many small ones cost one sync.
func (s *Server) Upload(ctx context.Context, stream *connect.ClientStream[api.FilePieces]) (*api.UploadResponse, error) {
	var files []store.File
	blob, err := s.blobs.Put(func(w io.Writer) error {
		var start int64
		return ship.Receive(stream, func(hash string, contents io.Reader) error {
			size, err := io.Copy(w, io.LimitReader(contents, spec.MaxFileBytes+1))
			files, start = append(files, store.File{Hash: hash, Extent: store.Extent{Start: start, Size: size}}), start+size
			if size > spec.MaxFileBytes || len(files) > spec.MaxShippedFiles+1 {
				return invalid(errors.New("too large a file, or too many"))
			}
			return err
		})
	})
	if errors.Is(err, ship.ErrWrongHash) {
		return nil, connect.NewError(connect.CodeDataLoss, err)
	} else if err != nil {
		return nil, err
	}
	defer s.discard(context.WithoutCancel(ctx), blob)
	for i := range files {
		files[i].Blob = blob
		s.files.claims.Store(files[i].Hash, time.Now())
	}
	return &api.UploadResponse{}, s.loop.do(ctx, func(step *step) error {
		step.commit.Files = append(step.commit.Files, files...)
		return nil
	})
}

// doWithFiles is the loop's do for a request that refers to a manifest or to files, which must exist.
func (s *Server) doWithFiles(ctx context.Context, manifest string, hashes []string, apply func(*step) error) error {
	if manifest == "" && len(hashes) == 0 {
		return s.loop.do(ctx, apply)
	}
	s.files.RLock()
	defer s.files.RUnlock()
	if manifest != "" {
		listed, err := s.listedFiles(ctx, manifest)
		if err != nil {
			return err
		}
		hashes = slices.Concat(hashes, listed)
	}
	if _, err := s.findFiles(ctx, hashes); err != nil {
		return err
	}
	if err := s.loop.do(ctx, apply); err != nil {
		return err
	}
	for _, hash := range append(hashes, manifest) {
		s.files.claims.Delete(hash)
	}
	return nil
}

// findFiles fails with CodeAborted, which asks the client to upload again, unless all the files are stored.
func (s *Server) findFiles(ctx context.Context, hashes []string) ([]store.File, error) {
	found, missing, err := s.store.Files(ctx, hashes)
	if err == nil && len(missing) > 0 {
		return nil, connect.NewError(connect.CodeAborted, fmt.Errorf("the server lacks %s, such as %.64s", spec.Count(int64(len(missing)), "file"), missing[0]))
	}
	return found, err
}

// listedFiles returns the hashes in a manifest, which it checks.
func (s *Server) listedFiles(ctx context.Context, hash string) ([]string, error) {
	found, err := s.findFiles(ctx, []string{hash})
	if err != nil {
		return nil, err
	}
	if found[0].Size > ship.MaxManifestBytes {
		return nil, invalid(errors.New("the manifest is too large"))
	}
	data, err := s.unpack(found[0].Extent)
	if err != nil {
		return nil, err
	}
	manifest, err := ship.ParseManifest(data)
	if err != nil {
		return nil, invalid(err)
	}
	return ship.Hashes(manifest), nil
}

func (s *step) useManifest(job int64, hash string) {
	if hash != "" {
		s.commit.Uses = append(s.commit.Uses, store.Use{Job: job, Hash: hash, Manifest: true})
	}
}

// listedByJob returns the files in a job's manifests or, for job 0, in every job's.
func (s *Server) listedByJob(ctx context.Context, job int64) (map[string]bool, error) {
	manifests, err := s.store.Manifests(ctx, job)
	if err != nil {
		return nil, err
	}
	listed := map[string]bool{}
	for _, manifest := range manifests {
		hashes, err := s.listedFiles(ctx, manifest)
		if err != nil {
			return nil, err
		}
		for _, hash := range hashes {
			listed[hash] = true
		}
	}
	return listed, nil
}

// Fetch sends a node files of a job in which it holds a share, and no others.
func (s *Server) Fetch(ctx context.Context, request *api.FetchRequest, stream *connect.ServerStream[api.FilePieces]) error {
	refused := connect.NewError(connect.CodePermissionDenied, errors.New("those files are not of a job that this node runs"))
	var job int64
	if err := s.loop.do(ctx, func(step *step) error {
		share := step.core.Share(request.GetShare())
		if share == nil || share.Node != caller(ctx).Name {
			return refused
		}
		job = share.JobID
		return nil
	}); err != nil {
		return err
	}
	var listed map[string]bool
	for _, hash := range request.GetHashes() {
		if listed[hash] {
			continue
		}
		uses, err := s.store.Uses(ctx, job, hash)
		if err == nil && !uses && listed == nil {
			listed, err = s.listedByJob(ctx, job)
		}
		if err != nil || !uses && !listed[hash] {
			return cmp.Or(err, error(refused))
		}
	}
	files, err := s.findFiles(ctx, request.GetHashes())
	if err != nil {
		return err
	}
	sender := ship.NewSender(stream.Send)
	for _, file := range files {
		contents, err := s.blobs.Open(file.Blob)
		if err != nil {
			return err
		}
		if err := errors.Join(sender.Add(file.Hash, io.NewSectionReader(contents, file.Start, file.Size)), contents.Close()); err != nil {
			return err
		}
	}
	return sender.Flush()
}

// collectFiles deletes the files that no job uses and no client has claimed, and the blobs that held only those.
func (s *Server) collectFiles(ctx context.Context) error {
	s.files.Lock()
	defer s.files.Unlock()
	s.files.claims.Range(func(hash, at any) bool {
		if claimed, _ := at.(time.Time); time.Since(claimed) > claimLife {
			s.files.claims.Delete(hash)
		}
		return true
	})
	listed, err := s.listedByJob(ctx, 0)
	if err != nil {
		return err
	}
	for after := ""; ; {
		files, err := s.store.UnusedFiles(ctx, after)
		if err != nil || len(files) == 0 {
			return err
		}
		var hashes, blobs []string
		for _, file := range files {
			if _, claimed := s.files.claims.Load(file.Hash); !claimed && !listed[file.Hash] {
				hashes, blobs = append(hashes, file.Hash), append(blobs, file.Blob)
			}
			after = file.Hash
		}
		if err := s.loop.do(ctx, func(step *step) error {
			step.commit.Forgotten = append(step.commit.Forgotten, hashes...)
			return nil
		}); err != nil {
			return err
		}
		slices.Sort(blobs)
		for _, blob := range slices.Compact(blobs) {
			s.discard(ctx, blob)
		}
	}
}
