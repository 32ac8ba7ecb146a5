greeting=$(gzip -dc guest.gz | sh greet.sh)
echo "$greeting"
[ "$greeting" = "Hello, Ada" ]
