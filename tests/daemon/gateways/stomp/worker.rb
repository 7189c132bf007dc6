# Reverses three jobs, each in a transaction with its ack, after refusing the first once.
require "stomp"

port, password, jobs, results = ARGV
host = { login: "ann", passcode: password, host: "127.0.0.1", port: port.to_i }
headers = { "accept-version" => "1.2", "host" => "localhost", "heart-beat" => "5000,5000" }
connection = Stomp::Connection.new(hosts: [host], reliable: false, connect_headers: headers)
connection.subscribe("/queue/#{jobs}", id: "1", ack: "client-individual", "prefetch-count": 1)

connection.nack(connection.receive.headers["ack"])
3.times do |number|
  job = connection.receive
  abort job.to_s unless job.command == "MESSAGE"
  transaction = "t#{number}"
  connection.begin(transaction)
  connection.publish(results, job.body.b.reverse, transaction: transaction, note: job.headers["note"],
                                                  suppress_content_type: true)
  connection.ack(job.headers["ack"], transaction: transaction)
  connection.commit(transaction)
end
connection.disconnect(receipt: "bye")
puts connection.disconnect_receipt.headers["receipt-id"]
