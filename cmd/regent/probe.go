package main

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
)

// newProbeCommand returns the container image's health check. The image has no curl.
func newProbeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "probe URL",
		Short:  "Fail unless a health endpoint returns 200",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			resp, err := (&http.Client{Timeout: 5 * time.Second}).Get(args[0])
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if _, err := io.Copy(cmd.OutOrStdout(), resp.Body); err != nil {
				return err
			}
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("GET %s returned %s", args[0], resp.Status)
			}
			return nil
		},
	}
}
