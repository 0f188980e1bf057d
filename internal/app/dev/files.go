package dev

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The files that dev keeps in its directory.
const (
	infoFile       = "dev.json"
	savedStateFile = "dev-state.json"
	storeKeyFile   = "store.key"
	lockFile       = "dev.lock"
)

// Info is the content of dev.json, which exists while a dev mesh is ready.
type Info struct {
	Tenant string `json:"tenant"`
	// NATSURL holds the tenant's user and password.
	NATSURL string `json:"natsUrl"`
	HTTPURL string `json:"httpUrl"`
	// Token gives full access to the tenant over HTTP.
	Token string `json:"token"`
	// ServiceEnv holds the variables with which a separate program joins the mesh.
	ServiceEnv map[string]string `json:"serviceEnv"`
}

// ReadInfo returns the description of the dev mesh on a directory. The error is fs.ErrNotExist if none runs.
func ReadInfo(dir string) (info Info, err error) {
	err = readJSON(dir, infoFile, &info)
	return info, err
}

// Running reports whether a dev has the directory. Unlike dev.json, this does not outlast one that was killed.
func Running(dir string) bool {
	held, err := flock.Held(filepath.Join(dir, lockFile))
	return held && err == nil
}

// savedState is what dev keeps between runs, so that its data opens and its clients can reconnect.
type savedState struct {
	Version        int    `json:"version"`
	Key            string `json:"key"`
	MeshPassword   string `json:"meshPassword"`
	TenantPassword string `json:"tenantPassword"`
	Token          string `json:"token"`
	NATSPort       int    `json:"natsPort"`
	HTTPPort       int    `json:"httpPort"`
	// Host is the id that this machine's sandboxes had at the last start.
	Host string `json:"host,omitzero"`
}

func loadSavedState(dir string) (saved savedState, err error) {
	err = readJSON(dir, savedStateFile, &saved)
	if errors.Is(err, fs.ErrNotExist) {
		return savedState{Version: 1, Key: newKey(), MeshPassword: rand.Text(), TenantPassword: rand.Text(), Token: rand.Text()}, nil
	}
	return saved, err
}

func newKey() string { return rand.Text() + rand.Text() }

func readJSON(dir, name string, into any) error {
	path := filepath.Join(dir, name)
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if jsonx.Unmarshal(jsonx.TrimSpace(content), into) != nil {
		return fmt.Errorf("%s is damaged; restore it, or start afresh in another directory", path)
	}
	return nil
}

func writeJSON(dir, name string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(dir, name, append(content, '\n'))
}

// writeFile replaces a file in one step, readable by its owner only.
func writeFile(dir, name string, content []byte) error {
	folder, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return atomicfile.Write(folder, name, bytes.NewReader(content), atomicfile.Attributes{Mode: 0o600})
}
