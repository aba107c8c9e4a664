# Squares the number that it is given, but only up to a limit.
limit=4
read -r number
if [ "$number" -le "$limit" ]; then echo $((number * number)); else echo "too large"; fi
