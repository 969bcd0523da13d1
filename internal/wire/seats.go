package wire

import (
	"strconv"
	"strings"
)

const (
	// SeatMark stands between a name and the number of one of its seats.
	SeatMark = "#seat-"
	// maxSeatedBytes leaves room for the last seat's name.
	maxSeatedBytes = MaxLabelBytes - len(SeatMark+"1000")
)

// SeatName is the name of the lease that is a name's seat. Seats count from 1.
func SeatName(name string, seat int) string { return name + SeatMark + strconv.Itoa(seat) }

// SplitSeat is the inverse of SeatName. For any other name it returns that name and zero.
func SplitSeat(lease string) (name string, seat int) {
	mark := strings.LastIndex(lease, SeatMark)
	if mark <= 0 {
		return lease, 0
	}
	seat, err := strconv.Atoi(lease[mark+len(SeatMark):])
	if err != nil || seat < 1 || seat > MaxSeats || SeatName(lease[:mark], seat) != lease {
		return lease, 0
	}
	return lease[:mark], seat
}

// CheckSeats vets the name and the number of an AcquireSeat.
func CheckSeats(name string, seats int) error {
	if seats < 2 || seats > MaxSeats {
		return InvalidField("seats", "must be from 2 to %d, not %d", MaxSeats, seats)
	}
	if len(name) > maxSeatedBytes {
		return InvalidField("name", "must be at most %d bytes to have seats, not %d", maxSeatedBytes, len(name))
	}
	if _, seat := SplitSeat(name); seat != 0 {
		return InvalidField("name", "is that of a seat, which cannot have seats of its own")
	}
	return CheckName(name)
}
