// The same spout and bolt as in components.py, in Go with no library. It is as strict as the
// libraries from before Storm 1.1: two lines to a message, string ids, and a panic on any other
// command than next, ack and fail.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

type object = map[string]any

type input struct {
	Command string
	ID      string
	Stream  string
	Tuple   []json.RawMessage
}

var (
	stdin  = bufio.NewReader(os.Stdin)
	parked [][]byte // what came while it waited for task ids
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func read() []byte {
	line, err := stdin.ReadBytes('\n')
	if err != nil {
		os.Exit(0)
	}
	if end, _ := stdin.ReadString('\n'); end != "end\n" {
		panic("the second line is " + strconv.Quote(end))
	}
	return line
}

func next() (message input) {
	if len(parked) == 0 {
		parked = append(parked, read())
	}
	must(json.Unmarshal(parked[0], &message))
	parked = parked[1:]
	return
}

func send(message object) {
	line, err := json.Marshal(message)
	must(err)
	fmt.Printf("%s\nend\n", line)
}

func emit(message object) (tasks []int) {
	message["command"] = "emit"
	send(message)
	for line := read(); json.Unmarshal(line, &tasks) != nil; line = read() {
		parked = append(parked, line)
	}
	return
}

func spout(values []json.RawMessage) {
	var due []int
	for index := range values {
		due = append(due, index)
	}
	for {
		switch message := next(); message.Command {
		case "next":
			if len(due) > 0 {
				emit(object{"id": strconv.Itoa(due[0]), "tuple": []any{values[due[0]]}})
				due = due[1:]
			}
		case "ack", "fail":
			index, err := strconv.Atoi(message.ID)
			must(err)
			emit(object{"stream": "heard", "tuple": [][]any{{message.Command, index}}})
			if message.Command == "fail" {
				due = append(due, index)
			}
		default:
			panic("unknown command " + message.Command)
		}
		send(object{"command": "sync"})
	}
}

func bolt() {
	hasFailed := false
	for {
		switch message := next(); {
		case message.Stream == "__heartbeat":
			send(object{"command": "sync"})
		case string(message.Tuple[0]) == `"fail"` && !hasFailed:
			hasFailed = true
			send(object{"command": "fail", "id": message.ID})
		default:
			tasks := emit(object{"anchors": []string{message.ID}, "tuple": message.Tuple})
			send(object{"command": "log", "msg": fmt.Sprint("Went to ", tasks)})
			send(object{"command": "ack", "id": message.ID})
		}
	}
}

func main() {
	var handshake struct {
		PidDir string
		Conf   struct {
			Values []json.RawMessage `json:"test.values"`
		}
	}
	must(json.Unmarshal(read(), &handshake))
	must(os.WriteFile(filepath.Join(handshake.PidDir, strconv.Itoa(os.Getpid())), nil, 0o644))
	send(object{"pid": os.Getpid()})
	if os.Args[1] == "spout" {
		spout(handshake.Conf.Values)
	}
	bolt()
}
