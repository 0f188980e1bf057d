package picture

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var red, blue = color.RGBA{R: 255, A: 255}, color.RGBA{B: 255, A: 255}

// marked returns a blue picture whose top left quarter is red.
func marked(width, height int) *image.RGBA {
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	draw.Draw(picture, picture.Rect, image.NewUniform(blue), image.Point{}, draw.Src)
	draw.Draw(picture, image.Rect(0, 0, width/2, height/2), image.NewUniform(red), image.Point{}, draw.Src)
	return picture
}

func encoded(t testing.TB, format string, picture image.Image) []byte {
	var file bytes.Buffer
	switch format {
	case "png":
		testkit.Must(t, png.Encode(&file, picture))
	case "jpeg":
		testkit.Must(t, jpeg.Encode(&file, picture, nil))
	default:
		testkit.Must(t, gif.Encode(&file, picture, nil))
	}
	return file.Bytes()
}

// oriented returns a JPEG file with Exif data that has only an orientation.
func oriented(file []byte, o byte) []byte {
	exif := []byte("\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00")
	return slices.Concat(file[:2], exif, []byte{o, 0, 0, 0, 0, 0, 0}, file[2:])
}

// onePixelWebP is lossless.
var onePixelWebP, _ = base64.StdEncoding.DecodeString("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")

func fitted(t *testing.T, file []byte, maxBytes int) (Picture, image.Image) {
	t.Helper()
	result, err := Fit(t.Context(), file, maxBytes)
	testkit.Must(t, err)
	decoded, format, err := image.Decode(bytes.NewReader(result.Data))
	testkit.Must(t, err)
	testkit.Equal(t, "the media type", result.MediaType, "image/"+format)
	testkit.Equal(t, "it fits", len(result.Data) <= maxBytes, true)
	return result, decoded
}

// redCorner names the quarters of a picture whose middles are red.
func redCorner(picture image.Image) (names string) {
	size := picture.Bounds().Size()
	for i, name := range []string{"top left", "top right", "bottom left", "bottom right"} {
		if r, _, b, _ := picture.At(size.X*(1+i%2*2)/4, size.Y*(1+i/2*2)/4).RGBA(); r > 0xe000 && b < 0x2000 {
			names += name
		}
	}
	return names
}

func TestSafeImageIsUnchanged(t *testing.T) {
	t.Parallel()
	for mediaType, file := range map[string][]byte{
		"image/png": encoded(t, "png", marked(MaxSide, 8)), "image/jpeg": encoded(t, "jpeg", marked(40, 30)), "image/webp": onePixelWebP,
	} {
		result, err := Fit(t.Context(), file, len(file))
		testkit.Must(t, err)
		testkit.Equal(t, mediaType, result, Picture{MediaType: mediaType, Data: file})
	}
}

func TestLargeImageKeepsItsShape(t *testing.T) {
	t.Parallel()
	for format, want := range map[string]string{"png": "image/png", "gif": "image/png", "jpeg": "image/jpeg"} {
		result, decoded := fitted(t, encoded(t, format, marked(60, 3000)), 1<<20)
		got := []any{result.MediaType, result.Reduced, decoded.Bounds().Size(), redCorner(decoded)}
		testkit.Equal(t, format, got, []any{want, true, image.Pt(40, MaxSide), "top left"})
	}
}

func TestHeavyImageShrinksUntilItFits(t *testing.T) {
	t.Parallel()
	noise := image.NewNRGBA(image.Rect(0, 0, 300, 300))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	draw.Draw(noise, image.Rect(0, 0, 100, 100), image.Transparent, image.Point{}, draw.Src)
	file := encoded(t, "png", noise)
	result, decoded := fitted(t, file, 10_000)
	again, _ := fitted(t, file, 10_000)
	testkit.Equal(t, "a second copy", again, result)
	testkit.Equal(t, "it is reduced", result.Reduced, true)
	testkit.Equal(t, "what was transparent", color.GrayModel.Convert(decoded.At(1, 1)), color.Color(color.Gray{Y: 255}))
}

func TestPhotoIsTurnedUpright(t *testing.T) {
	t.Parallel()
	file := encoded(t, "jpeg", marked(64, 32))
	corners := []string{"top left", "top right", "bottom right", "bottom left", "top left", "top right", "bottom right", "bottom left"}
	for i, corner := range corners {
		_, decoded := fitted(t, oriented(file, byte(i+1)), 1<<20)
		testkit.Equal(t, "the mark, and whether it is tall", []any{redCorner(decoded), decoded.Bounds().Dy() == 64}, []any{corner, i >= 4})
	}
}

func TestUnusableImageIsRefused(t *testing.T) {
	t.Parallel()
	whole, photo := encoded(t, "png", marked(64, 64)), encoded(t, "jpeg", marked(64, 64))
	bomb := slices.Clone(whole)
	copy(bomb[16:], "\x00\x01\x00\x00\x00\x01\x00\x00") // It claims 65,536 pixels along each side.
	binary.BigEndian.PutUint32(bomb[29:], crc32.ChecksumIEEE(bomb[12:29]))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx  context.Context
		file []byte
		want error
	}{
		"text":        {t.Context(), []byte("<svg/>"), ErrDamaged},
		"a cut PNG":   {t.Context(), whole[:len(whole)-20], ErrDamaged},
		"a cut JPEG":  {t.Context(), photo[:len(photo)-20], ErrDamaged},
		"a cut WebP":  {t.Context(), onePixelWebP[:len(onePixelWebP)-2], ErrDamaged},
		"a bomb":      {t.Context(), bomb, ErrTooLarge},
		"a long row":  {t.Context(), encoded(t, "png", image.NewRGBA(image.Rect(0, 0, maxWidth+1, 1))), ErrTooLarge},
		"out of time": {ended, whole, ErrTooLarge},
	} {
		if _, err := Fit(c.ctx, c.file, 1<<20); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func FuzzFit(f *testing.F) {
	for _, format := range []string{"png", "gif", "jpeg"} {
		f.Add(encoded(f, format, marked(9, 5)))
	}
	f.Add(oriented(encoded(f, "jpeg", marked(9, 5)), 6))
	f.Add(onePixelWebP)
	f.Fuzz(func(t *testing.T, file []byte) {
		if result, err := Fit(t.Context(), file, 4000); err == nil && result.MediaType != "image/webp" {
			_, decoded := fitted(t, file, 4000)
			testkit.Equal(t, "its sides fit", max(decoded.Bounds().Dx(), decoded.Bounds().Dy()) <= MaxSide, true)
		}
	})
}
