package cache

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"sync"

	"github.com/klauspost/compress/flate"
)

// gzipThreshold is the size up to which the apiserver, too, does not compress.
const gzipThreshold = 128 << 10

const (
	gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
	// lastBlock is an empty deflate block that ends the stream.
	lastBlock = "\x01\x00\x00\xff\xff"
	// flateLevel gives most of the gain of higher levels on lists, at little more than the cost of level 1.
	flateLevel = 3
)

// A piece is a run of deflate blocks that refers to nothing before it and ends on a byte boundary.
// Pieces can therefore be joined in any order into one gzip member, which every client can read.
type piece struct {
	deflated []byte
	size     uint32 // before compression, modulo 2³² as in gzip's trailer
	crc      uint32
	shift    uint32 // carries the CRC of what comes before the piece past it
}

var compressors = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flateLevel) // the level is valid
	return w
}}

func deflate(data []byte) piece {
	var out bytes.Buffer
	out.Grow(len(data) / 8)
	w := compressors.Get().(*flate.Writer)
	defer compressors.Put(w)
	w.Reset(&out)
	// A bytes.Buffer cannot fail.
	_, _ = w.Write(data)
	_ = w.Flush()
	return pieceOf(data, bytes.Clone(out.Bytes()))
}

// verbatim returns a few bytes as a piece, without compressing them.
func verbatim(data []byte) piece {
	if len(data) > math.MaxUint16 {
		return deflate(data)
	}
	size := uint16(len(data))
	block := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16([]byte{0}, size), ^size)
	return pieceOf(data, append(block, data...))
}

func pieceOf(data, deflated []byte) piece {
	return piece{deflated: deflated, size: uint32(len(data)), crc: crc32.ChecksumIEEE(data), shift: crcShift(len(data))}
}

// gzip writes a list whose items are already compressed.
func (o *output) gzip(head []byte, items []piece, tail []byte) error {
	pieces := append(append(append(make([]piece, 0, len(items)+2), verbatim(head)), items...), verbatim(tail))
	var crc, size uint32
	length := 0
	for _, p := range pieces {
		crc, size, length = crcMultiply(crc, p.shift)^p.crc, size+p.size, length+len(p.deflated)
	}
	trailer := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(lastBlock), crc), size)

	o.w.Header().Set("Content-Encoding", "gzip")
	o.w.Header().Add("Vary", "Accept-Encoding")
	o.begin(len(gzipHeader) + length + len(trailer))
	o.write([]byte(gzipHeader))
	for _, p := range pieces {
		o.write(p.deflated)
	}
	o.write(trailer)
	return o.flush()
}

// A CRC is a polynomial over GF(2), with x⁰ as its highest bit, and
// crc(a+b) = crc(a)·x^(8·len(b)) + crc(b) modulo the generator.
const crcOne = 1 << 31

func crcMultiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		if a&crcOne != 0 {
			product ^= b
		}
		b = b>>1 ^ -(b&1)&crc32.IEEE
	}
	return product
}

// crcShift returns x^(8·size).
func crcShift(size int) uint32 {
	power := uint32(crcOne)
	for square := uint32(crcOne >> 8); size > 0; size >>= 1 {
		if size&1 != 0 {
			power = crcMultiply(power, square)
		}
		square = crcMultiply(square, square)
	}
	return power
}
