# Sorts as text, so that 10 comes before 9.
sort -o numbers.txt numbers.txt
