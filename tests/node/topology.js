// Both the submitter and every component, as node-storm has it. Arguments: Nimbus, and a name.
var storm = require('node-storm')

var exclaim = storm.basicbolt(function (data) {
  this.emit([data.tuple[0], data.tuple[1] + '!'])
}).declareOutputFields(['request', 'result'])

var builder = storm.topologybuilder()
builder.setSpout('calls', storm.drpc.spout('node'))
builder.setBolt('prepare', storm.drpc.preparerequest()).shuffleGrouping('calls')
builder.setBolt('exclaim', exclaim, 2).shuffleGrouping('prepare')
builder.setBolt('join', storm.drpc.joinresult('prepare'))
  .fieldsGrouping('exclaim', ['request'])
  .fieldsGrouping('prepare', ['request'], 'ret')
builder.setBolt('return', storm.drpc.returnresults()).shuffleGrouping('join')

storm.submit(builder.createTopology(), {nimbus: process.argv[2], name: process.argv[3]})
  .fail(function (error) {
    console.error(error)
    process.exitCode = 1
  })
