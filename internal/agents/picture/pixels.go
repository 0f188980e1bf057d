package picture

import (
	"image"
	"image/draw"
)

// shrunk returns a copy whose longer side has a length, which must not be more than the source's.
// Each of its pixels is the mean of those that it covers.
func shrunk(source image.Image, length int) *image.RGBA {
	bounds := source.Bounds()
	side := max(bounds.Dx(), bounds.Dy())
	width, height := max(1, bounds.Dx()*length/side), max(1, bounds.Dy()*length/side)
	result := image.NewRGBA(image.Rect(0, 0, width, height))

	// Converting one row at a time gives every kind of image the fast paths of package draw, without a second whole copy.
	row := image.NewRGBA(image.Rect(0, 0, bounds.Dx(), 1))
	sums := make([]int, 4*width)
	left := func(x int) int { return x * bounds.Dx() / width }
	for y := range height {
		clear(sums)
		top, bottom := y*bounds.Dy()/height, (y+1)*bounds.Dy()/height
		for from := top; from < bottom; from++ {
			draw.Draw(row, row.Bounds(), source, bounds.Min.Add(image.Pt(0, from)), draw.Src)
			for x := range width {
				for i, value := range row.Pix[4*left(x) : 4*left(x+1)] {
					sums[4*x+i%4] += int(value)
				}
			}
		}
		for i, sum := range sums {
			covered := (bottom - top) * (left(i/4+1) - left(i/4))
			result.Pix[y*result.Stride+i] = uint8((sum + covered/2) / covered)
		}
	}
	return result
}

// orientation is how a camera says that its picture is to be turned and mirrored, as in Exif.
type orientation int

const upright orientation = 1

// turned returns a picture as it is meant to be seen. The vendors ignore the orientation, and a copy does not have it.
func turned(source *image.RGBA, o orientation) *image.RGBA {
	if o == upright {
		return source
	}
	transposes, mirrorsX, mirrorsY := o >= 5, o == 2 || o == 3 || o == 6 || o == 7, o == 3 || o == 4 || o == 7 || o == 8
	width, height := source.Rect.Dx(), source.Rect.Dy()
	if transposes {
		width, height = height, width
	}
	result := image.NewRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			from := image.Pt(x, y)
			if mirrorsX {
				from.X = width - 1 - x
			}
			if mirrorsY {
				from.Y = height - 1 - y
			}
			if transposes {
				from.X, from.Y = from.Y, from.X
			}
			result.SetRGBA(x, y, source.RGBAAt(from.X, from.Y))
		}
	}
	return result
}
