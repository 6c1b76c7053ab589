# A bolt on Storm's own storm.rb, which passes each tuple on.
require "./storm"

class Relay < Storm::Bolt
  def process(tuple)
    emit(tuple.values, anchor: tuple)
    ack tuple
  end
end

Relay.new.run
