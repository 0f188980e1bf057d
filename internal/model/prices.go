package model

import (
	"math"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// Prices are the operator's prices, by a model's name with or without its provider.
type Prices map[string]Price

// Price is what a million tokens cost, in US dollars. Those of the cache cost as much as other input, unless they have a price.
type Price struct {
	Input      float64  `json:"input" is:"required,min=0"`
	Output     float64  `json:"output" is:"required,min=0"`
	CacheRead  *float64 `json:"cacheRead,omitzero" is:"min=0"`
	CacheWrite *float64 `json:"cacheWrite,omitzero" is:"min=0"`
}

// Of returns the price of a model such as "anthropic/claude", which may be listed under that name or as "claude".
func (p Prices) Of(model string) (_ Price, listed bool) {
	if price, listed := p[model]; listed {
		return price, true
	}
	_, bare, _ := strings.Cut(model, "/")
	price, listed := p[bare]
	return price, listed && bare != ""
}

// Cost returns what some tokens cost.
func (p Price) Cost(usage contract.Usage) float64 {
	orInput := func(price *float64) float64 {
		if price == nil {
			return p.Input
		}
		return *price
	}
	perMillion := float64(usage.InputTokens)*p.Input + float64(usage.OutputTokens)*p.Output +
		float64(usage.CacheReadInputTokens)*orInput(p.CacheRead) + float64(usage.CacheCreationInputTokens)*orInput(p.CacheWrite)
	return RoundCost(perMillion / 1e6)
}

// RoundCost removes the noise that sums of floating-point numbers have, by rounding to a billionth of a dollar.
func RoundCost(cost float64) float64 { return math.Round(cost*1e9) / 1e9 }
