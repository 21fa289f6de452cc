#!/bin/sh
# usage: build.sh FOLDER
# Builds Worker and Listener, which then run as: java -cp 'FOLDER:FOLDER/*' Worker
set -eu
here=$(dirname "$0")
mkdir -p "$1"
folder=$(cd "$1" && pwd)
mvn --batch-mode --quiet --file "$here/pom.xml" -DoutputDirectory="$folder" \
  org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
javac -cp "$folder/*" -d "$folder" "$here"/*.java
