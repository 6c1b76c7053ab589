# The same spout and bolt as in components.py, on Storm's own storm.rb.
require "./storm"

class Spout < Storm::Spout
  def open(conf, _context)
    @values = conf["test.values"]
    @due = (0...@values.length).to_a
  end

  def nextTuple
    index = @due.shift
    emit([@values[index]], id: index) if index
  end

  def ack(index)
    emit([["ack", index]], stream: "heard")
  end

  def fail(index)
    emit([["fail", index]], stream: "heard")
    @due << index
  end
end

class Bolt < Storm::Bolt
  def process(tuple)
    if tuple.values == ["fail"] && !@has_failed
      @has_failed = true
      return fail(tuple)
    end
    log "Went to #{emit(tuple.values, anchor: tuple)}"
    ack tuple
  end
end

{ "spout" => Spout, "bolt" => Bolt }[ARGV[0]].new.run
