#!/bin/sh
# Makes the day's report. leasectl starts it, on one host at a time.
set -eu

echo "making the report for $LEASED_JOB_KEY under generation $LEASED_GENERATION"
sleep "${REPORT_SECONDS:-1}" # Stands for the work.

# The report and the job's completion commit together, so a crash right after
# this write cannot lead to a second report.
leasectl write --collection office.reports --complete-job \
	--insert "{\"day\": \"$LEASED_JOB_KEY\", \"generation\": $LEASED_GENERATION}" >/dev/null
echo "the report is stored"
