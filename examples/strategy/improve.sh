# Stands in for a model, so that the example needs no key: it doubles the agent's limit.
limit=$(sed -n 's/^limit=//p' main.sh)
sed -i "s/^limit=.*/limit=$((limit * 2))/" main.sh
echo "Raise the limit to $((limit * 2))."
