package driver

import (
	"encoding/json"
	"fmt"
)

// Encode returns m as one string, for engines whose metadata holds only strings.
func (m DeploymentMetadata) Encode() string {
	data, _ := json.Marshal(m) // It holds only strings and integers.
	return string(data)
}

// DecodeMetadata is the inverse of DeploymentMetadata.Encode.
func DecodeMetadata(text string) (DeploymentMetadata, error) {
	var m DeploymentMetadata
	if err := json.Unmarshal([]byte(text), &m); err != nil {
		return DeploymentMetadata{}, fmt.Errorf("decode deployment metadata: %w", err)
	}
	return m, nil
}
