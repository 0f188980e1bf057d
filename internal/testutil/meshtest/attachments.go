package meshtest

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Attach uploads an attachment, and returns its part.
func Attach(t testing.TB, u User, environmentID, filename string, content []byte) contract.Part {
	t.Helper()
	part, err := u.AttachFile(testkit.Context(t), environmentID, filename, "", bytes.NewReader(content))
	testkit.Must(t, err)
	return part
}

// Noise returns bytes that cannot be compressed. They are the same in every run.
func Noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // It never fails.
	return content
}

// PNG returns a square image whose file has about four bytes for each pixel.
func PNG(t testing.TB, side int) []byte {
	t.Helper()
	var file bytes.Buffer
	pixels := &image.NRGBA{Pix: Noise(4 * side * side), Stride: 4 * side, Rect: image.Rect(0, 0, side, side)}
	testkit.Must(t, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, pixels))
	return file.Bytes()
}

// PDF returns a document of one page that shows a word.
func PDF(word string) []byte {
	page := "BT /F1 24 Tf 20 100 Td (" + word + ") Tj ET"
	objects := []string{
		"<</Type/Catalog/Pages 2 0 R>>",
		"<</Type/Pages/Kids[3 0 R]/Count 1>>",
		"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>",
		fmt.Sprintf("<</Length %d>>\nstream\n%s\nendstream", len(page), page),
		"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
	}
	file, index := []byte("%PDF-1.4\n"), fmt.Sprintf("xref\n0 %d\n0000000000 65535 f \n", len(objects)+1)
	for i, object := range objects {
		index += fmt.Sprintf("%010d 00000 n \n", len(file))
		file = fmt.Appendf(file, "%d 0 obj\n%s\nendobj\n", i+1, object)
	}
	return fmt.Appendf(file, "%strailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n", index, len(objects)+1, len(file))
}
