//go:build !linux

package atomicfile

import (
	"errors"
	"os"
)

// Only Linux has files without a name, so every draft has a temporary one here.

func openUnnamed(*os.Root, string) (*os.File, error) { return nil, errors.ErrUnsupported }

func linkUnnamed(*os.File, *os.Root, string) error { return errors.ErrUnsupported }

func descriptorPath(file *os.File) string { return file.Name() }
