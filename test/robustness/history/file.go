package history

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// Save writes the history as compressed JSON.
func (h *History) Save(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	zipped := gzip.NewWriter(file)
	return errors.Join(json.NewEncoder(zipped).Encode(h), zipped.Close(), file.Close())
}

// Load reads what Save wrote.
func Load(path string) (*History, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var h History
	unzipped, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(unzipped).Decode(&h)
	}
	if err == nil && len(h.Eras) == 0 {
		err = errors.New("it has no record of storage")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a saved history: %w", path, err)
	}
	return &h, nil
}
