// Package access decides who a caller is, which leases it may use, and where a
// lease may write.
//
// Whatever no rule allows is denied, and no permission implies another. A
// credential is kept only as its hash, and no error quotes one. The package
// decides and does not enforce: the server asks it about every call.
package access
