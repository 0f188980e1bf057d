//go:build vm

// Package vm tests what needs a machine of its own: systemd's units, the kernel's limits, and power cuts. The machine is
// Debian in QEMU's software emulation, and it has no way out to any network.
package vm

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const repository = "../.."

//go:embed image.sh
var imageScript []byte

var (
	// imageDir holds the guests' kernel, initrd and disk. No guest writes to it.
	imageDir string
	// release is an archive of freshly built programs and of deploy/.
	release string
)

func TestMain(m *testing.M) {
	if err := prepareAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func prepareAndRun(m *testing.M) error {
	if err := errors.Join(need("qemu-system-x86_64", "qemu-system-x86"), need("qemu-img", "qemu-utils")); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "agentmesh-vm")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if imageDir, err = cachedImage(); err != nil {
		return err
	}
	if release, err = buildRelease(scratch); err != nil {
		return err
	}
	m.Run()
	return nil
}

func need(program, debianPackage string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%s is not on PATH; install it with: apt-get install %s", program, debianPackage)
	}
	return nil
}

// cachedImage returns the folder of what image.sh builds. It builds that once for each version of the script.
func cachedImage() (string, error) {
	cache, err := filepath.Abs(filepath.Join(repository, ".tools", "vm"))
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("%.6x", sha256.Sum256(imageScript)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := errors.Join(need("mmdebstrap", "mmdebstrap"), need("mke2fs", "e2fsprogs")); err != nil {
		return "", err
	}
	if os.Geteuid() != 0 {
		return "", errors.New("only root can build the guest's image; run make test-vm as root once")
	}
	draft := fmt.Sprint(dir, ".", os.Getpid())
	if err := os.MkdirAll(draft, 0o755); err != nil {
		return "", err
	}
	if err := runProgram(exec.Command("./image.sh", draft)); err != nil {
		return "", fmt.Errorf("build the guest's image in %s: %w", draft, err)
	}
	if err := os.Rename(draft, dir); !errors.Is(err, os.ErrExist) {
		return dir, err
	}
	return dir, os.RemoveAll(draft) // Another run was quicker.
}

func buildRelease(dir string) (archive string, _ error) {
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-o", dir+"/bin/", "./cmd/...", "github.com/nats-io/nats-server/v2")
	build.Dir, build.Env = repository, append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	if err := runProgram(build); err != nil {
		return "", err
	}
	archive = filepath.Join(dir, "release.tar")
	return archive, runProgram(exec.Command("tar", "-cf", archive, "-C", repository, "deploy", "-C", dir, "bin"))
}

func runProgram(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
