#!/bin/sh
# Questions for a laptop and a CSV file. Run it from the repository's root.
set -e

# Is food expenditure linear in income? The noise grows with income, which fools the usual tests.
jdistest regress examples/data/engel.csv --x income --y foodexp --null linear --plot engel.png

# And does that line hold as a whole model, with one variance and normal noise?
jdistest check examples/data/engel.csv --x income --y foodexp

# Which count distribution describes visits to the doctor, and how far off is the best one?
jdistest fit examples/data/doctor_visits.csv --column visits --count-column people --plot visits.png

# Did survival depend on class?
jdistest test independence examples/data/titanic.csv --x class --y survived --count-column people
