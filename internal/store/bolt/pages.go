package bolt

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
)

// bbolt follows the offsets in its memory-mapped file unchecked, so damage ends in SIGBUS, a panic or an
// endless loop, also inside Tx.Check. And it replaces a damaged meta page with the other one, which silently
// drops the last commit. So the pages are first checked with plain reads. This is version 2 of its file format.
const (
	// A page header is the id (8 bytes), flags (2), element count (2) and number of overflow pages (4).
	pageHeaderSize = 16
	// A branch element is the offset (4), key size (4) and child page (8).
	// A leaf element is flags (4), offset (4), key size (4) and value size (4).
	elementSize = 16
	// A bucket's value is its root page (8) and a sequence (8). If the root is 0, an inline page follows.
	bucketHeaderSize = 16

	branchPage, leafPage, metaPage, freelistPage = 0x01, 0x02, 0x04, 0x10
	bucketElement                                = 0x01
	// longFreelist as the element count means that the real count is the first element.
	longFreelist = 0xffff

	// Offsets in a meta page.
	metaRoot, metaFreelist, metaPageCount, metaTxID, metaChecksum, metaEnd = 32, 48, 56, 64, 72, 80
)

var byteOrder = binary.NativeEndian

// pageChecker checks that every offset in a bbolt file is in bounds, and that its pages form a tree.
type pageChecker struct {
	file     io.ReaderAt
	pageSize uint64
	root     uint64
	// visited has an element for each page below the high-water mark.
	visited []bool
}

func checkPages(file io.ReaderAt, fileSize, pageSize uint64) error {
	var latest []byte
	for id := range uint64(2) {
		meta := make([]byte, metaEnd)
		if _, err := file.ReadAt(meta, int64(id*pageSize)); err != nil {
			return err
		}
		checksum := fnv.New64a()
		_, _ = checksum.Write(meta[pageHeaderSize:metaChecksum]) // Never fails.
		if byteOrder.Uint64(meta) != id || byteOrder.Uint16(meta[8:]) != metaPage || checksum.Sum64() != byteOrder.Uint64(meta[metaChecksum:]) {
			return newPageError(id)
		}
		if latest == nil || byteOrder.Uint64(meta[metaTxID:]) > byteOrder.Uint64(latest[metaTxID:]) {
			latest = meta
		}
	}
	pageCount := byteOrder.Uint64(latest[metaPageCount:])
	if pageCount > fileSize/pageSize {
		return fmt.Errorf("it is truncated to %d of %d bytes", fileSize, pageCount*pageSize)
	}
	c := &pageChecker{file: file, pageSize: pageSize, root: byteOrder.Uint64(latest[metaRoot:]), visited: make([]bool, pageCount)}
	if err := c.checkFreelist(byteOrder.Uint64(latest[metaFreelist:])); err != nil {
		return err
	}
	return c.checkTree(c.root)
}

func newPageError(id uint64) error { return fmt.Errorf("page %d is invalid", id) }

// visit reports false for a page that is out of range or was visited before.
func (c *pageChecker) visit(id uint64) bool {
	if id < 2 || id >= uint64(len(c.visited)) || c.visited[id] {
		return false
	}
	c.visited[id] = true
	return true
}

// readPage visits and reads a page with its overflow pages.
func (c *pageChecker) readPage(id uint64) ([]byte, error) {
	if !c.visit(id) {
		return nil, newPageError(id)
	}
	page := make([]byte, c.pageSize)
	if _, err := c.file.ReadAt(page, int64(id*c.pageSize)); err != nil {
		return nil, err
	}
	overflow := uint64(byteOrder.Uint32(page[12:]))
	valid := byteOrder.Uint64(page) == id
	for i := uint64(1); valid && i <= overflow; i++ {
		valid = c.visit(id + i)
	}
	if !valid {
		return nil, newPageError(id)
	}
	page = append(page, make([]byte, overflow*c.pageSize)...)
	_, err := c.file.ReadAt(page[c.pageSize:], int64((id+1)*c.pageSize))
	return page, err
}

func (c *pageChecker) checkFreelist(id uint64) error {
	page, err := c.readPage(id)
	if err != nil {
		return err
	}
	count, ids := uint64(byteOrder.Uint16(page[10:])), page[pageHeaderSize:]
	if count == longFreelist {
		count, ids = byteOrder.Uint64(ids), ids[8:]
	}
	valid := byteOrder.Uint16(page[8:]) == freelistPage && count <= uint64(len(ids)/8)
	for i := uint64(0); valid && i < count; i++ {
		valid = c.visit(byteOrder.Uint64(ids[8*i:]))
	}
	if !valid {
		return newPageError(id)
	}
	return nil
}

func (c *pageChecker) checkTree(id uint64) error {
	page, err := c.readPage(id)
	if err != nil {
		return err
	}
	// bbolt removes a page when its last element goes. Only the root of a new file is empty.
	if id != c.root && byteOrder.Uint16(page[10:]) == 0 {
		return newPageError(id)
	}
	return c.checkElements(id, page)
}

// checkElements checks a branch or leaf page, which is page id or is inline in it.
func (c *pageChecker) checkElements(id uint64, page []byte) error {
	if len(page) < pageHeaderSize {
		return newPageError(id)
	}
	flags, count := byteOrder.Uint16(page[8:]), int(byteOrder.Uint16(page[10:]))
	if flags != leafPage && (flags != branchPage || count == 0) || pageHeaderSize+count*elementSize > len(page) {
		return newPageError(id)
	}
	// Keys and values follow the elements in order, with no gaps, which exposes a damaged count or size.
	dataOffset := uint64(pageHeaderSize + count*elementSize)
	for i := range count {
		start := pageHeaderSize + i*elementSize
		field := func(index int) uint64 { return uint64(byteOrder.Uint32(page[start+4*index:])) }
		offset, keySize, valueSize := field(0), field(1), uint64(0)
		if flags == leafPage {
			offset, keySize, valueSize = field(1), field(2), field(3)
		}
		end := dataOffset + keySize + valueSize
		if uint64(start)+offset != dataOffset || keySize == 0 || end > uint64(len(page)) {
			return newPageError(id)
		}
		var err error
		if flags == branchPage {
			err = c.checkTree(byteOrder.Uint64(page[start+8:]))
		} else if field(0)&bucketElement != 0 {
			err = c.checkBucket(id, page[end-valueSize:end])
		}
		if dataOffset = end; err != nil {
			return err
		}
	}
	return nil
}

// checkBucket checks the bucket whose value is in page id.
func (c *pageChecker) checkBucket(id uint64, value []byte) error {
	if len(value) < bucketHeaderSize {
		return newPageError(id)
	}
	if root := byteOrder.Uint64(value); root != 0 {
		return c.checkTree(root)
	}
	return c.checkElements(id, value[bucketHeaderSize:])
}
