package picture

import (
	"bytes"
	"encoding/binary"
)

// facts are what a file's headers say beyond what [image.DecodeConfig] reports.
type facts struct {
	// bytesPerPixel is the most memory that Go's decoder takes for a pixel.
	bytesPerPixel int64
	orientation   orientation
}

// factsOf takes a file whose configuration has been decoded.
func factsOf(data []byte, format string) facts {
	switch format {
	case "png":
		const depthAt, interlaceAt = 24, 28
		size := int64(4)
		if data[depthAt] == 16 {
			size *= 2
		}
		if data[interlaceAt] != 0 {
			size *= 2 // Each pass is decoded into an image of its own.
		}
		return facts{size, upright}
	case "jpeg":
		return jpegFacts(data)
	default:
		return facts{2, upright}
	}
}

// jpegFacts reads the segments up to the one that describes the frame.
func jpegFacts(data []byte) facts {
	const (
		baseline, extended, progressive, exif = 0xc0, 0xc1, 0xc2, 0xe1
		// A progressive image keeps four bytes for each coefficient until its last scan.
		ordinaryCost, highestCost = 4, 24
	)
	found := facts{highestCost, upright}
	for rest := data[2:]; len(rest) >= 4 && rest[0] == 0xff; {
		marker, end := rest[1], 2+int(binary.BigEndian.Uint16(rest[2:]))
		if marker < baseline || marker == 0xff || (marker >= 0xd0 && marker <= 0xda) || end < 4 || end > len(rest) {
			break // It has no length, so the decoder may see other segments than this loop would.
		}
		segment := rest[4:end]
		switch marker {
		case baseline, extended:
			const componentsAt = 5
			if len(segment) > componentsAt && segment[componentsAt] <= 3 {
				found.bytesPerPixel = ordinaryCost
			}
			return found
		case progressive:
			return found
		case exif:
			if tiff, isExif := bytes.CutPrefix(segment, []byte("Exif\x00\x00")); isExif {
				found.orientation = orientationIn(tiff)
			}
		}
		rest = rest[end:]
	}
	return found
}

// orientationIn finds the orientation in the first directory of Exif data.
func orientationIn(tiff []byte) orientation {
	const headerBytes, entryBytes, orientationTag = 8, 12, 0x0112
	if len(tiff) < headerBytes {
		return upright
	}
	var order binary.ByteOrder = binary.BigEndian
	if tiff[0] == 'I' {
		order = binary.LittleEndian
	}
	start := int64(order.Uint32(tiff[4:]))
	if start+2 > int64(len(tiff)) {
		return upright
	}
	entries := tiff[start+2:]
	for count := order.Uint16(tiff[start:]); count > 0 && len(entries) >= entryBytes; count-- {
		if value := order.Uint16(entries[8:]); order.Uint16(entries) == orientationTag && value >= 1 && value <= 8 {
			return orientation(value)
		}
		entries = entries[entryBytes:]
	}
	return upright
}

func isWebP(data []byte) bool {
	return len(data) >= 12 && string(data[:4]) == "RIFF" && string(data[8:12]) == "WEBP"
}

// passWebP returns a still WebP image that is whole and small enough as it is. Go has no decoder for one, so its pixels
// can be neither checked nor reduced.
func passWebP(data []byte, maxBytes int) (Picture, error) {
	const headerBytes = 30
	le := binary.LittleEndian
	if len(data) < headerBytes || int64(le.Uint32(data[4:]))+8 != int64(len(data)) {
		return Picture{}, ErrDamaged
	}
	var width, height uint32
	animated := false
	switch chunk := data[20:]; {
	case string(data[12:16]) == "VP8 " && string(chunk[3:6]) == "\x9d\x01\x2a":
		width, height = uint32(le.Uint16(chunk[6:]))&0x3fff, uint32(le.Uint16(chunk[8:]))&0x3fff
	case string(data[12:16]) == "VP8L" && chunk[0] == 0x2f:
		width, height = le.Uint32(chunk[1:])&0x3fff+1, le.Uint32(chunk[1:])>>14&0x3fff+1
	case string(data[12:16]) == "VP8X":
		width, height, animated = le.Uint32(chunk[3:])>>8+1, le.Uint32(chunk[6:])>>8+1, chunk[0]&2 != 0
	}
	switch {
	case width == 0 || height == 0:
		return Picture{}, ErrDamaged
	case animated || max(width, height) > MaxSide || len(data) > maxBytes:
		return Picture{}, ErrTooLarge
	}
	return Picture{MediaType: "image/webp", Data: data}, nil
}
