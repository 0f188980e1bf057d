// Package sampletree writes a made-up project of any size, for the benchmarks of snapshots.
package sampletree

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// The size of the tree that the speed goals are about.
const (
	Files = 50_000
	Bytes = 500_000_000
)

const filesPerFolder = 12

// Path returns where a file lies in the tree. Its folder is four deep, and has a dozen files.
func Path(file int) string {
	folder := file / filesPerFolder
	return fmt.Sprintf("packages/module-%02d/part-%d/feature-%d/source-file-%d.ts", folder/100, folder/10%10, folder%10, file)
}

// Write makes the same tree each time. The sizes are log-normal, so most files are small and a few are large. No two files are alike.
// One in ten does not compress. The others are words of a skewed vocabulary in lines that often recur, as in source code.
func Write(dir string, files int, bytes int64) error {
	source := rand.NewChaCha8([32]byte{})
	random, weights, total := rand.New(source), make([]float64, files), 0.0
	for i := range weights {
		weights[i] = math.Exp(1.6 * random.NormFloat64())
		total += weights[i]
	}
	words := newVocabulary(random)
	var data []byte
	for i, weight := range weights {
		size := int(weight/total*float64(bytes)) + 1
		if data = words.text(data[:0], random, size); i%10 == 9 {
			_, _ = source.Read(data) // It never fails.
		}
		path := filepath.Join(dir, Path(i))
		if i%filesPerFolder == 0 {
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				return err
			}
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

type vocabulary []string

func newVocabulary(random *rand.Rand) vocabulary {
	const letters, marks = "eeettaaoinsrlcdumphgfbvwy", "     ..,(()):={}_"
	words := make(vocabulary, 4096)
	for i := range words {
		for range 2 + random.IntN(9) {
			words[i] += string(letters[random.IntN(len(letters))])
		}
		words[i] += string(marks[random.IntN(len(marks))])
	}
	return words
}

// text appends to an empty buffer until it has a size.
func (v vocabulary) text(to []byte, random *rand.Rand, size int) []byte {
	for len(to) < size {
		if repeat := 20 + random.IntN(60); len(to) > repeat && random.IntN(2) == 0 {
			to = append(to, to[len(to)-repeat-random.IntN(min(len(to)-repeat, 8192)):][:repeat]...)
		}
		for range 1 + random.IntN(5) {
			to = append(to, v[random.IntN(1<<(1+random.IntN(12)))]...)
		}
		to = append(to, "\n\t\t"[:1+random.IntN(3)]...)
	}
	return to[:size]
}
