package price

// Unit says how a call's amount of one unit is read. The paths are GJSON's.
type Unit struct {
	Request  string   `json:"request,omitempty"`
	LengthOf string   `json:"length_of,omitempty"`
	Reply    string   `json:"reply,omitempty"`
	Default  Quantity `json:"default,omitempty"`
}

// Units has the units of a policy by their names.
type Units map[string]Unit
