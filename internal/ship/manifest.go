// Package ship moves files by the hash of their contents: it lists what a user ships, uploads what the
// server lacks, and keeps a node's cache. It knows the API, and nothing of jobs.
package ship

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

// MaxManifestBytes allows the most files, with long paths.
const MaxManifestBytes = 64 << 20

// Hash names some contents.
func Hash(contents []byte) string {
	sum := sha256.Sum256(contents)
	return hex.EncodeToString(sum[:])
}

// ParseManifest decodes a manifest, and refuses one in which any path could lead out of its folder. Both
// the server and the node call it, so that neither relies on the other.
func ParseManifest(data []byte) (*api.Manifest, error) {
	manifest := &api.Manifest{}
	if proto.Unmarshal(data, manifest) != nil || len(manifest.GetEntries()) > spec.MaxShippedFiles {
		return nil, errors.New("the manifest is damaged, or lists too many files")
	}
	// leaves holds the files and links, under which nothing may lie.
	leaves := map[string]bool{}
	for _, entry := range manifest.GetEntries() {
		name := entry.GetPath()
		switch {
		case !filepath.IsLocal(name) || name != path.Clean(name) || name == "." || strings.ContainsRune(name, 0) || leaves[name]:
			return nil, fmt.Errorf("the manifest's path %q is repeated, or not within its folder", name)
		case entry.GetHash() != "" && (!spec.IsHash(entry.GetHash()) || entry.GetTarget() != ""):
			return nil, fmt.Errorf("the manifest's file %q has no valid hash", name)
		case entry.GetTarget() != "" && !staysWithin(name, entry.GetTarget()):
			return nil, fmt.Errorf("the manifest's link %q leads out of its folder", name)
		}
		leaves[name] = entry.GetHash() != "" || entry.GetTarget() != ""
	}
	for name := range leaves {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if leaves[dir] {
				return nil, fmt.Errorf("the manifest's path %q lies under a file or link", name)
			}
		}
	}
	return manifest, nil
}

// staysWithin says whether a link leads to somewhere in its folder. A clean target climbs only at its start,
// through real folders, so following other links afterwards cannot take it out.
func staysWithin(link, target string) bool {
	return !path.IsAbs(target) && target == path.Clean(target) && filepath.IsLocal(path.Join(path.Dir(link), target))
}

// Hashes returns the distinct hashes of a manifest's files.
func Hashes(manifest *api.Manifest) (hashes []string) {
	for _, entry := range manifest.GetEntries() {
		if entry.GetHash() != "" {
			hashes = append(hashes, entry.GetHash())
		}
	}
	slices.Sort(hashes)
	return slices.Compact(hashes)
}
