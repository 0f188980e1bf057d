// Package picture makes an image safe to show to a model.
//
// An image stays in a session's history, and is sent again with every request. So one that a vendor refuses, because it is
// damaged, too large or of another type than stated, makes every later turn of the session fail.
package picture

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/color"
	"image/draw"
	_ "image/gif" // This registers the decoder.
	"image/jpeg"
	"image/png"
	"io"
)

const (
	// MaxSide is the most pixels along either side. Anthropic takes no more once a session has over 20 images.
	MaxSide = 2000
	// maxDecodedBytes bounds the memory that decoding one image takes.
	maxDecodedBytes = 256 << 20
	// maxWidth keeps the rows that are copied while decoding and shrinking small beside that.
	maxWidth    = 1<<16 - 1
	jpegQuality = 85
)

var (
	// ErrDamaged is for content that is no whole PNG, JPEG, GIF or WebP image.
	ErrDamaged = errors.New("it is not a readable image")
	// ErrTooLarge is for an image that cannot be made small enough.
	ErrTooLarge = errors.New("it is too large to be shown")
)

// Picture is an image that the vendors take.
type Picture struct {
	MediaType string
	Data      []byte
	// Reduced says that it has fewer pixels than the original.
	Reduced bool
}

// Fit returns an image as it is if that is safe, and otherwise a copy of at most maxBytes. The same input gives the same
// bytes. It gives up with ErrTooLarge when ctx ends, since a small file can take minutes to decode.
func Fit(ctx context.Context, data []byte, maxBytes int) (Picture, error) {
	if isWebP(data) {
		return passWebP(data, maxBytes)
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || config.Width < 1 || config.Height < 1 {
		return Picture{}, ErrDamaged
	}
	facts := factsOf(data, format)
	if config.Width > maxWidth || int64(config.Width) > maxDecodedBytes/facts.bytesPerPixel/int64(config.Height) {
		return Picture{}, ErrTooLarge
	}
	decoded, _, err := image.Decode(interruptible{ctx, bytes.NewReader(data)})
	switch {
	case ctx.Err() != nil:
		return Picture{}, ErrTooLarge
	case err != nil || decoded.Bounds().Empty():
		return Picture{}, ErrDamaged
	}
	// Only a GIF's first frame has been decoded, and some vendors take neither GIF nor CMYK.
	ordinary := format != "gif" && config.ColorModel != color.CMYKModel && facts.orientation == upright
	side := max(decoded.Bounds().Dx(), decoded.Bounds().Dy())
	if ordinary && side <= MaxSide && len(data) <= maxBytes {
		return Picture{MediaType: "image/" + format, Data: data}, nil
	}

	small := turned(shrunk(decoded, min(side, MaxSide)), facts.orientation)
	if format != "jpeg" { // Text in a screenshot stays sharper without loss.
		if encoded := encodePNG(small, maxBytes); encoded != nil {
			return Picture{MediaType: "image/png", Data: encoded, Reduced: side > MaxSide}, nil
		}
	}
	for length := min(side, MaxSide); length > 0; length = length * 3 / 4 {
		if encoded := encodeJPEG(shrunk(small, length), maxBytes); encoded != nil {
			return Picture{MediaType: "image/jpeg", Data: encoded, Reduced: side > length}, nil
		}
	}
	return Picture{}, ErrTooLarge
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(into []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(into)
}

// encodePNG returns nil if the result would be larger than maxBytes.
func encodePNG(picture *image.RGBA, maxBytes int) []byte {
	out := &boundedBuffer{room: maxBytes}
	if png.Encode(out, picture) != nil {
		return nil
	}
	return out.data
}

// encodeJPEG is like encodePNG. It puts white behind whatever is transparent, which JPEG would show as black.
func encodeJPEG(picture *image.RGBA, maxBytes int) []byte {
	opaque := image.NewRGBA(picture.Bounds())
	draw.Draw(opaque, opaque.Bounds(), image.White, image.Point{}, draw.Src)
	draw.Draw(opaque, opaque.Bounds(), picture, image.Point{}, draw.Over)
	out := &boundedBuffer{room: maxBytes}
	if jpeg.Encode(out, opaque, &jpeg.Options{Quality: jpegQuality}) != nil {
		return nil
	}
	return out.data
}

type boundedBuffer struct {
	data []byte
	room int
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if len(b.data)+len(data) > b.room {
		return 0, ErrTooLarge
	}
	b.data = append(b.data, data...)
	return len(data), nil
}
