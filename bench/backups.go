package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// run runs a program in a folder, to its end.
func (l *lab) run(dir, program string, args ...string) error {
	cmd := l.command(program, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "RESTIC_PASSWORD="+password)
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.2000s", program, err, said)
	}
	return nil
}

func changeOneFile(tree string) error {
	file, err := os.OpenFile(filepath.Join(tree, nextFileToChange()), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(change)
	return errors.Join(err, file.Close())
}

// measureRestic uses a repository on the same disk, with restic's defaults.
func (l *lab) measureRestic(tree string) error {
	if err := require("restic", "install Debian's restic"); err != nil {
		return err
	}
	var repository string
	restic := func(args ...string) error {
		return l.run(tree, "restic", append([]string{"--quiet", "--repo", repository}, args...)...)
	}
	backUp := func() error { return restic("backup", treeFolder) }
	err := l.timed(firstBackup, func() error {
		repository = filepath.Join(l.dir, rand.Text())
		return restic("init")
	}, backUp)
	if err != nil {
		return err
	}
	if err := l.timed(smallBackup, func() error { return changeOneFile(tree) }, backUp); err != nil {
		return err
	}
	var target string
	return l.timed(resticRestore, func() error {
		target = filepath.Join(l.dir, rand.Text())
		return os.RemoveAll(filepath.Join(l.dir, ".cache")) // Another host would have no cache.
	}, func() error { return restic("restore", "latest", "--target", target) })
}

func (l *lab) measureGit(tree string) error {
	if err := require("git", "install Debian's git"); err != nil {
		return err
	}
	git := func(args ...string) error {
		settings := []string{"--git-dir", l.dir, "--work-tree", tree, "-c", "user.name=bench", "-c", "user.email=bench@example.com"}
		return l.run(tree, "git", append(settings, args...)...)
	}
	for _, args := range [][]string{{"init"}, {"-c", "core.compression=0", "add", "."}, {"-c", "gc.auto=0", "commit", "-qm", "all"}} {
		if err := git(args...); err != nil {
			return err
		}
	}
	return l.latency(gitScan, changesPerRound, func() error {
		return errors.Join(changeOneFile(tree), git("status"))
	})
}
