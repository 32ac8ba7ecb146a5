. ./words/capitalize.sh

who=$(capitalize)
echo "Hello, $who"
