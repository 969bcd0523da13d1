// Package upgrade tests this commit's programs beside the released ones, through a
// rolling upgrade and the switch of the stored format. Its tests need the build tag integration.
package upgrade
