// Package protocol holds the lines that the conformance suite and its workers
// exchange. The suite's README gives their meaning.
package protocol

// Command is one line of a worker's input.
type Command struct {
	ID     string `json:"id"`
	Op     string `json:"op"`
	Target string `json:"target,omitempty"`

	Endpoints  []string `json:"endpoints,omitempty"`
	TLSCA      string   `json:"tls_ca,omitempty"`
	TLSCert    string   `json:"tls_cert,omitempty"`
	TLSKey     string   `json:"tls_key,omitempty"`
	Credential string   `json:"credential,omitempty"`

	Name       string `json:"name,omitempty"`
	Prefix     string `json:"prefix,omitempty"`
	Holder     string `json:"holder,omitempty"`
	TTLMillis  int64  `json:"ttl_ms,omitempty"`
	WaitMillis *int64 `json:"wait_ms,omitempty"`
	Value      string `json:"value,omitempty"`
	JobKey     string `json:"job_key,omitempty"`

	Seats int      `json:"seats,omitempty"`
	Also  []string `json:"also,omitempty"`

	OncePer       string `json:"once_per,omitempty"`
	OncePerMillis int64  `json:"once_per_ms,omitempty"`
	Zone          string `json:"zone,omitempty"`

	Fail        bool `json:"fail,omitempty"`
	IgnoreStop  bool `json:"ignore_stop,omitempty"`
	CompleteJob bool `json:"complete_job,omitempty"`

	Database      string `json:"database,omitempty"`
	Collection    string `json:"collection,omitempty"`
	Key           string `json:"key,omitempty"`
	ExpectMatched *int64 `json:"expect_matched,omitempty"`
}

// Event is one line of a worker's output.
type Event struct {
	ID    string `json:"id"`
	Event string `json:"event"`

	Type       string `json:"type,omitempty"`
	Name       string `json:"name,omitempty"`
	Generation int64  `json:"generation,omitempty,string"`
	Holder     string `json:"holder,omitempty"`
	Value      string `json:"value,omitempty"`
	EndReason  string `json:"end_reason,omitempty"`
	JobKey     string `json:"job_key,omitempty"`
	Outcome    string `json:"outcome,omitempty"`

	Seat  int      `json:"seat,omitempty"`
	Seats int      `json:"seats,omitempty"`
	Also  []Tenure `json:"also,omitempty"`

	Status  string   `json:"status,omitempty"`
	URI     string   `json:"uri,omitempty"`
	Results []Result `json:"results,omitempty"`

	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	Field   string `json:"field,omitempty"`
}

// Tenure is one of the other leases of a handle.
type Tenure struct {
	Name       string `json:"name"`
	Generation int64  `json:"generation,string"`
}

// Result is what one operation of a write did.
type Result struct {
	Matched  int64  `json:"matched,omitempty"`
	Modified int64  `json:"modified,omitempty"`
	Inserted int64  `json:"inserted,omitempty"`
	Deleted  int64  `json:"deleted,omitempty"`
	ObjectID string `json:"object_id,omitempty"`
}
