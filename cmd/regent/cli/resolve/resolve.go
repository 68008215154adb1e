// Package resolve turns the names in CLI arguments into references, and suggests corrections for typos.
package resolve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// ParseRef parses LOCATION/FAMILY/NAME, of which the leading parts may be omitted.
func ParseRef(name string) (model.Ref, error) {
	parts := strings.Split(name, "/")
	if len(parts) > 3 || slices.Contains(parts, "") {
		return model.Ref{}, fmt.Errorf("%q is not an instance's name: use LOCATION/FAMILY/NAME, FAMILY/NAME or NAME", name)
	}
	for _, part := range parts {
		if err := model.CheckName("", part); err != nil {
			return model.Ref{}, err
		}
	}
	parts = append(make([]string, 3-len(parts)), parts...)
	return model.Ref{Location: parts[0], Family: parts[1], Name: parts[2]}, nil
}

// Resolver resolves instance names through the API.
type Resolver struct {
	API *client.Client
	// Tenant is the value of --tenant. Empty means the caller's own tenant.
	Tenant string
}

// ResolveInstance expands a short name. It never selects another tenant's instance, even for an admin.
func (r *Resolver) ResolveInstance(ctx context.Context, name string) (model.Ref, error) {
	ref, err := ParseRef(name)
	if err != nil || ref.Location != "" {
		return ref, err
	}
	found, err := r.API.Instances(ctx, model.InstanceFilter{Family: ref.Family, Name: ref.Name})
	if err != nil {
		return ref, err
	}
	if found, _, err = r.SplitByTenant(ctx, found); err != nil {
		return ref, err
	}
	switch len(found) {
	case 0:
		return ref, model.Errorf(model.CodeNotFound, "no instance is named %s", name)
	case 1:
		return found[0].Ref(), nil
	}
	return ref, fmt.Errorf("%s is ambiguous: it could be %s", name, strings.Join(formatNames(found, 3), " or "))
}

// SplitByTenant separates the instances that a name can refer to from other tenants' instances, which an admin also sees.
func (r *Resolver) SplitByTenant(ctx context.Context, all []model.Instance) (own, others []model.Instance, err error) {
	if r.Tenant != "" || len(all) == 0 {
		return all, nil, nil
	}
	identity, err := r.API.WhoAmI(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, inst := range all {
		if inst.Tenant == cmp.Or(identity.Tenant, model.DefaultTenant) {
			own = append(own, inst)
		} else {
			others = append(others, inst)
		}
	}
	return own, others, nil
}

// AddSuggestion returns notFound, an error of a command on the instance name, with the tenant or name that the user may have meant.
func (r *Resolver) AddSuggestion(ctx context.Context, name string, notFound error) error {
	all, err := r.API.Instances(ctx, model.InstanceFilter{})
	own, others, ownErr := r.SplitByTenant(ctx, all)
	if errors.Join(err, ownErr) != nil {
		return notFound
	}
	partCount := strings.Count(name, "/") + 1
	if slices.Contains(formatNames(own, partCount), name) {
		return notFound // The instance exists, so the error is about something else.
	}
	if i := slices.Index(formatNames(others, partCount), name); i >= 0 {
		return fmt.Errorf("no instance of yours is named %s; did you mean --tenant %s?", name, others[i].Tenant)
	}
	if ref, _ := ParseRef(name); ref.Location != "" {
		// For a full name, the API has already suggested a near name in the same location and family.
		siblings := slices.DeleteFunc(slices.Clone(own), func(inst model.Instance) bool { return inst.Location != ref.Location || inst.Family != ref.Family })
		if document.Nearest(ref.Name, formatNames(siblings, 1)) != "" {
			return notFound
		}
	}
	return fmt.Errorf("%w%s", notFound, SuggestNearest(name, formatNames(own, partCount)))
}

// formatNames returns the last partCount parts of each instance's LOCATION/FAMILY/NAME.
func formatNames(instances []model.Instance, partCount int) []string {
	names := make([]string, len(instances))
	for i, inst := range instances {
		names[i] = strings.Join([]string{inst.Location, inst.Family, inst.Name}[3-partCount:], "/")
	}
	return names
}

// ResolveNewInstance parses the name of an instance to create. Its location may be omitted if there is only one.
func (r *Resolver) ResolveNewInstance(ctx context.Context, name string) (model.Ref, error) {
	ref, err := ParseRef(name)
	if err != nil || ref.Location != "" {
		return ref, err
	}
	if ref.Family == "" {
		return ref, fmt.Errorf(`%s needs a family, as in hello/%s; "regent families" lists them`, name, name)
	}
	locations, err := r.API.Locations(ctx)
	if err != nil {
		return ref, err
	}
	if len(locations) != 1 {
		var choices []string
		for _, l := range locations {
			choices = append(choices, l.Name)
		}
		return ref, fmt.Errorf("%s needs a location, as in LOCATION/%s; choose from %s", name, name, cmp.Or(strings.Join(choices, ", "), "none"))
	}
	ref.Location = locations[0].Name
	return ref, nil
}

// FindByIDOrName returns the item whose ID is given, or else the only item with that name.
func FindByIDOrName[T any](items []T, noun, given string, getID, getName func(T) string) (T, error) {
	var match, zero T
	var candidates, matchingIDs []string
	for _, item := range items {
		id, name := getID(item), getName(item)
		if id == given {
			return item, nil
		}
		if candidates = append(candidates, id, name); name == given {
			match, matchingIDs = item, append(matchingIDs, id)
		}
	}
	switch len(matchingIDs) {
	case 0:
		return zero, fmt.Errorf("there is no %s %s%s", noun, given, SuggestNearest(given, candidates))
	case 1:
		return match, nil
	}
	return zero, fmt.Errorf("%s is ambiguous: give one of the ids %s", given, strings.Join(matchingIDs, ", "))
}

// SuggestNearest is document.Suggest for candidates that are too many to list.
func SuggestNearest(word string, candidates []string) string {
	if document.Nearest(word, candidates) == "" {
		return ""
	}
	return document.Suggest(word, candidates)
}
