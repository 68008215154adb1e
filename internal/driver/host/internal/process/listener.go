//go:build linux

package process

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Listener identifies a listening TCP socket.
type Listener struct{ UID, Inode uint32 }

// socketID, diagRequest and diagResponse are inet_diag_sockid, inet_diag_req_v2
// and inet_diag_msg of sock_diag(7). Ports and addresses are big-endian.
type socketID struct {
	LocalPort, RemotePort       [2]byte
	LocalAddress, RemoteAddress [16]byte
	Interface                   uint32
	Cookie                      [2]uint32
}

type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

type diagResponse struct {
	Header unix.NlMsghdr
	_      [4]byte
	ID     socketID
	_      [3]uint32
	Listener
}

// FindListener returns the socket that would accept a connection to address. found is false if
// there is none, or if the kernel has no sock_diag. Unlike /proc/net/tcp, it scans no connections.
func FindListener(address netip.AddrPort) (listener Listener, found bool) {
	const noCookie = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{noCookie, noCookie}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	ip := address.Addr().Unmap()
	if ip.Is4() {
		request.Family = unix.AF_INET
	}
	copy(request.ID.LocalAddress[:], ip.AsSlice())
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], address.Port())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return Listener{}, false
	}
	defer unix.Close(fd)
	buf, _ := binary.Append(make([]byte, 0, 512), binary.NativeEndian, request) // A struct of fixed size always encodes.
	if _, err := unix.Write(fd, buf); err != nil {
		return Listener{}, false
	}
	n, err := unix.Read(fd, buf[:cap(buf)]) // The kernel queues the response during the write.
	var response diagResponse
	if err == nil {
		_, err = binary.Decode(buf[:n], binary.NativeEndian, &response)
	}
	return response.Listener, err == nil && response.Header.Type == unix.SOCK_DIAG_BY_FAMILY
}

// OwnsListener reports whether a process of the set has listener open. uid is the set's user, and 0
// means the daemon's. If the daemon may not read a process's descriptors, the uid alone decides.
func (s Set) OwnsListener(listener Listener, uid, mainPID int) bool {
	if uid == 0 {
		uid = os.Geteuid()
	}
	// The uid cannot decide first: an adopted process keeps its uid when the daemon's user changes.
	hasSameUID := listener.UID == uint32(uid)
	target := fmt.Sprintf("socket:[%d]", listener.Inode)
	mayHaveListener := func(pid int) bool {
		found, err := hasDescriptor(pid, target)
		return found || hasSameUID && errors.Is(err, fs.ErrPermission)
	}
	if mayHaveListener(mainPID) {
		return true
	}
	pids, err := s.listPIDs()
	return err != nil && hasSameUID || slices.ContainsFunc(pids, mayHaveListener)
}

// hasDescriptor reports whether a link in /proc/PID/fd has that target.
func hasDescriptor(pid int, target string) (bool, error) {
	dir, err := os.Open("/proc/" + strconv.Itoa(pid) + "/fd")
	if err != nil {
		return false, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		if link, err := os.Readlink(dir.Name() + "/" + name); link == target || errors.Is(err, fs.ErrPermission) {
			return err == nil, err
		}
	}
	return false, err
}
